# docs/kubernetes.md explains these. An unknown key is refused.

image:
  repository: stepwatch # none is published: build the Dockerfile and push it
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's config file (docs/configuration.md), less `listen` and `token_file`. A change restarts nothing.
# Any pod can reach the port, so `show_stacks` is false unless basicAuth, tls.clientSecret or networkPolicy guards it.
config: {}
# Files to put beside it, such as a model's config.json: a name, and its text or an object to write as JSON.
files: {}

# A Unix socket on each node, for trainers that may mount a host folder.
hostSocket:
  enabled: true
  folder: /run/stepwatch

# A Service that leads each trainer to its own node's daemon, which asks for a token.
trainerService:
  enabled: false
  port: 10174
  existingSecret: "" # with the key `token`; generated if empty
  namespaces: [] # each gets a Secret with a token that is good for its own jobs only

# An admission policy that adds the client to new pods with the label set to "true" (docs/kubernetes.md).
injection:
  enabled: false
  label: stepwatch/watch
  namespaceSelector: {} # every namespace
  tokenSecret: stepwatch-token # the Secret with that namespace's token
  readImagePath: true # keeps a PYTHONPATH that the trainer's image sets, by starting that image once more
  workloadLabels: # the first that a pod has names its workload
    - stepwatch/workload
    - training.kubeflow.org/job-name
    - jobset.sigs.k8s.io/jobset-name
    - leaderworkerset.sigs.k8s.io/name
    - volcano.sh/job-name
    - ray.io/cluster
    - batch.kubernetes.io/job-name
    - job-name

# Asks the API server how a pod ended, so that a deletion pages nobody. It adds a ClusterRole to get a pod's status.
podStatus:
  enabled: true

# Says which pod holds each GPU. Adds a container with uid 0, as the kubelet answers no one else.
podResources:
  enabled: false
  folder: /var/lib/kubelet/pod-resources
  resources:
    requests: {cpu: 5m, memory: 64Mi}
    limits: {memory: 192Mi}

# The port of /metrics and the status page.
port: 10173
# The address of both ports. Empty is every interface, which `kubectl port-forward` needs.
listenHost: $(POD_IP)

# HTTPS on that port. Each Secret has tls.crt, tls.key and ca.crt.
tls:
  secret: "" # the daemon's certificate; naming it turns TLS on
  serverName: "" # the name in that certificate; the metrics Service's if empty
  clientSecret: "" # Prometheus's certificate; naming it makes the daemon demand one from the same ca.crt

# A password on that port, which the monitor sends. The probes need none.
basicAuth:
  secret: "" # with the keys `username` and `password`

# A Service that leads to that port on the caller's own node, for node-problem-detector.
healthService:
  enabled: false

# For the Prometheus operator. Its Prometheus must select the `labels`.
monitor:
  kind: "" # ServiceMonitor or PodMonitor
  labels: {}
  interval: 15s # the rules need a scrape at least once a minute
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  runbookUrl: "" # where your copy of docs/runbook.md is, for the alerts' links

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  namespace: "" # the release's if empty
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Each list holds NetworkPolicy peers or rules. An empty list allows nothing.
networkPolicy:
  enabled: false
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  trainersFrom:
    - namespaceSelector: {}
  egress: []

# NVIDIA's container runtime reads these, and adds NVML and every GPU without allocating one.
env:
  NVIDIA_VISIBLE_DEVICES: all
  NVIDIA_DRIVER_CAPABILITIES: utility
runtimeClassName: "" # `nvidia`, unless that is the nodes' default runtime

# The runtime adds them only as a container starts, which may be before the node's driver is ready.
driver:
  readyFile: "" # a file on the node to wait for
  restartWhenLate: true # restarts a daemon that has seen no GPU although the driver is loaded, a few times

# No CPU limit: a throttled daemon would read heartbeats late.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

nodeSelector: {} # choose the GPU nodes: any other raises StepwatchNvmlDown
affinity: {} # if empty, the daemon leaves a node while the GPU Operator changes its driver
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
priorityClassName: ""
maxUnavailable: 10% # of the nodes, during an update

runAsUser: 65532
runAsGroup: 65532 # may write to hostSocket.folder
securityContext: {} # laid over the daemon container's, which has no capability and a read-only root
podSecurityContext: {} # laid over the pod's
initContainers: [] # image, resources and securityContext are the chart's defaults unless given
podLabels: {}
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []

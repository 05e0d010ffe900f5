# Every option on, and none at its default.
image: {repository: registry.example/team/stepwatch, tag: "2024", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
config:
  window_seconds: 30s
  dcgm_compatible: true
  thresholds: {straggler: 20%, input_share: 0.25}
  jobs:
    - {name: exponent, parameters: 8.0e+9, peak_flops: 9.89e+14}
    - {name: digits, parameters: 8000000000, world_size: 1000000, sharding: zero3}
    - {name: suffix, parameters: 8B}
    - {name: from-files, model: llama.json, deepspeed_config: ds.json, world_size: 8}
files:
  llama.json:
    model_type: llama
    vocab_size: 128256
    hidden_size: 4096
    intermediate_size: 14336
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 8
  ds.json: |
    {
      "zero_optimization": {"stage": 2, "reduce_bucket_size": 5e8}
    }
hostSocket: {enabled: true, folder: /var/run/team/stepwatch}
trainerService: {enabled: true, port: 20174}
injection:
  enabled: true
  label: example.com/monitored
  namespaceSelector: {matchLabels: {team: ml}}
  tokenSecret: our-token
  readImagePath: false
  workloadLabels: [example.com/run]
podResources:
  enabled: true
  folder: /var/lib/k0s/kubelet/pod-resources
  resources: {limits: {cpu: 100m}}
port: 20173
listenHost: ""
tls: {secret: server, serverName: stepwatch.example, clientSecret: client}
basicAuth: {secret: login}
healthService: {enabled: true}
monitor:
  kind: ServiceMonitor
  labels: {release: prometheus}
  interval: 30s
  relabelings: [{action: replace, targetLabel: cluster, replacement: east}]
  metricRelabelings: [{action: drop, sourceLabels: [__name__], regex: python_.*}]
prometheusRule: {enabled: true, labels: {release: prometheus}, runbookUrl: "https://wiki.example/gpus?a=1&b=2"}
dashboards: {enabled: true, labels: {team: ml}, annotations: {grafana_folder: GPUs}}
networkPolicy:
  enabled: true
  metricsFrom: [{podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}}]
  trainersFrom: [{namespaceSelector: {matchLabels: {team: ml}}}]
  egress: [{ports: [{port: 9000}]}]
env: {NVIDIA_VISIBLE_DEVICES: management.nvidia.com/gpu=all, HF_HOME: /cache}
runtimeClassName: nvidia
driver: {readyFile: /run/driver/ready, restartWhenLate: false}
resources: {requests: {cpu: 1}, limits: {memory: 1Gi}}
nodeSelector: {nvidia.com/gpu.present: "true"}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]
tolerations: [{operator: Exists}]
priorityClassName: system-node-critical
maxUnavailable: 2
runAsUser: 1000660000
runAsGroup: 1000660000
securityContext: {seLinuxOptions: {type: container_device_t}}
podSecurityContext: {supplementalGroups: [1000660044]}
initContainers: [{name: own, command: [sh, -c, "true"], volumeMounts: [{name: cache, mountPath: /cache}]}]
podLabels: {team: ml}
podAnnotations: {example.com/owner: ml}
extraVolumes: [{name: cache, emptyDir: {}}]
extraVolumeMounts: [{name: cache, mountPath: /cache}]
podStatus: {enabled: true}

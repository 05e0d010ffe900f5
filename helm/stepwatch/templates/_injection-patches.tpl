{{/* What the policy adds to a pod. Each is a CEL expression for a list of JSON patches. */}}

{{/* A patch can add only to a list that exists. */}}
{{- define "stepwatch.injection.lists" -}}
(["volumes", "initContainers", "imagePullSecrets"].filter(key, !(key in object.spec)).map(key, "/spec/" + key)
  + variables.targets.filter(t, !has(t.container.env)).map(t, t.at + "/env")
  + variables.targets.filter(t, !has(t.container.volumeMounts)).map(t, t.at + "/volumeMounts")
).map(path, JSONPatch{op: "add", path: path, value: []})
{{- end }}

{{/* No volume can be missing: the kubelet makes the folder, and the Secret is optional. */}}
{{- define "stepwatch.injection.volumes" -}}
([{"name": dyn("stepwatch-client"), "emptyDir": dyn({"medium": "Memory"})}]
  + (size(variables.unaddressed) == 0 ? [] : [variables.usesSocket
    ? {"name": dyn("stepwatch-client-daemon"),
       "hostPath": dyn({"path": {{ toJson .Values.hostSocket.folder }}, "type": "DirectoryOrCreate"})}
    : {"name": dyn("stepwatch-client-daemon"),
       "secret": dyn({"secretName": dyn({{ toJson .Values.injection.tokenSecret }}), "optional": dyn(true)})}])
).map(volume, JSONPatch{op: "add", path: "/spec/volumes/-", value: volume})
+ variables.targets.map(t, JSONPatch{op: "add", path: t.at + "/volumeMounts/-", value:
    {"name": dyn("stepwatch-client"), "mountPath": dyn("/stepwatch-client"), "readOnly": dyn(true)}})
+ variables.unaddressed.map(t, JSONPatch{op: "add", path: t.at + "/volumeMounts/-", value:
    {"name": dyn("stepwatch-client-daemon"), "mountPath": dyn("/stepwatch-client-daemon"), "readOnly": dyn(true)}})
{{- end }}

{{/* They meet the `restricted` Pod Security level, and get no GPU. */}}
{{- define "stepwatch.injection.initContainers" -}}
variables.initContainers.map(c, JSONPatch{op: "add", path: "/spec/initContainers/0", value: {
  "name": c.name, "image": c.image, "imagePullPolicy": c.imagePullPolicy, "command": c.command,
  "workingDir": dyn("/"),
  "envFrom": c.envFrom,
  "env": dyn(c.env + [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]),
  "volumeMounts": dyn([{"name": "stepwatch-client", "mountPath": "/stepwatch-client"}]),
  "securityContext": dyn({
    "runAsUser": dyn(variables.user), "runAsNonRoot": dyn(true), "allowPrivilegeEscalation": dyn(false),
    "readOnlyRootFilesystem": dyn(true), "capabilities": dyn({"drop": ["ALL"]}),
    "seccompProfile": dyn({"type": "RuntimeDefault"})
  }),
  "resources": dyn({
    {{- range $kind := list "requests" "limits" }}
    "{{ $kind }}": {
      {{- /* With whole CPUs, the static CPU manager would tie the pod to a NUMA node before its GPUs are chosen. */}}
      ?"cpu": variables.roomy[0].?resources.{{ $kind }}["cpu"].optMap(cpu,
        quantity(cpu).isGreaterThan(quantity("999m")) && string(cpu).matches("^[0-9]+$")
          ? dyn(string(int(string(cpu)) * 1000 - 1) + "m") : cpu),
      {{- range $name := list "memory" "ephemeral-storage" }}
      ?"{{ $name }}": variables.roomy[0].?resources.{{ $kind }}["{{ $name }}"],
      {{- end }}
    },
    {{- end }}
  })
}})
{{- range .Values.imagePullSecrets }}
+ (object.spec.?imagePullSecrets.orValue([]).exists(secret, secret.name == {{ toJson .name }}) ? []
  : [JSONPatch{op: "add", path: "/spec/imagePullSecrets/-", value: {{ toJson . }}}])
{{- end }}
{{- end }}

{{/* An empty entry of PYTHONPATH would mean the working folder, so none is added. */}}
{{- define "stepwatch.injection.paths" -}}
variables.withPath.filter(p, !has(p.entry.valueFrom)).map(p, JSONPatch{
  op: "add", path: p.target.at + "/env/" + string(p.index) + "/value",
  value: variables.client + (p.entry.?value.orValue("") == "" ? "" : ":" + p.entry.value)})
+ variables.withPathFrom.map(p, JSONPatch{
  op: "replace", path: p.target.at + "/env/" + string(p.index) + "/name", value: "STEPWATCH_OWN_PYTHONPATH"})
+ variables.withPathFrom.map(p, JSONPatch{
  op: "add", path: p.target.at + "/env/" + string(p.index + 1), value: {"name": "PYTHONPATH", "value":
    variables.client + ":$(STEPWATCH_OWN_PYTHONPATH)"
    + (p.target.at in variables.unsure.map(u, u.at) ? ":/stepwatch-client/image-" + p.target.number : "")}})
+ variables.withoutPath.map(t, JSONPatch{
  op: "add", path: t.at + "/env/-", value: {"name": "PYTHONPATH", "value":
    variables.client + (has(t.container.envFrom) ? ":$(PYTHONPATH)" : "")
    + (t.at in variables.unsure.map(u, u.at) ? ":/stepwatch-client/image-" + t.number : "")}})
{{- end }}

{{/* What a container sets itself is left alone. */}}
{{- define "stepwatch.injection.settings" -}}
variables.unaddressed.map(t, JSONPatch{op: "add", path: t.at + "/env/-", value: {
  "name": "STEPWATCH_ADDRESS",
  "value": variables.usesSocket ? "unix:/stepwatch-client-daemon/stepwatch.sock"
    : "tcp:{{ include "stepwatch.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.trainerService.port }}"}})
+ variables.unaddressed.filter(t, !variables.usesSocket && !("STEPWATCH_TOKEN_FILE" in t.names)).map(t,
  JSONPatch{op: "add", path: t.at + "/env/-", value:
    {"name": "STEPWATCH_TOKEN_FILE", "value": "/stepwatch-client-daemon/token"}})
+ variables.targets.filter(t, size(variables.workloads) > 0 && !("STEPWATCH_WORKLOAD" in t.names)).map(t,
  JSONPatch{op: "add", path: t.at + "/env/-", value:
    {"name": "STEPWATCH_WORKLOAD", "value": string(variables.workloads[0])}})
{{- range $name, $field := dict "POD_NAME" "name" "POD_NAMESPACE" "namespace" }}
+ variables.targets.filter(t, !("{{ $name }}" in t.names)).map(t,
  JSONPatch{op: "add", path: t.at + "/env/-", value:
    {"name": dyn("{{ $name }}"), "valueFrom": dyn({"fieldRef": {"fieldPath": "metadata.{{ $field }}"}})}})
{{- end }}
+ variables.targets.filter(t, variables.record != "" && !("STEPWATCH_RECORD" in t.names)).map(t,
  JSONPatch{op: "add", path: t.at + "/env/-", value: {"name": "STEPWATCH_RECORD", "value":
    variables.record + "/" + (size(variables.workloads) > 0 ? string(variables.workloads[0]) : "$(POD_NAME)")}})
{{- end }}

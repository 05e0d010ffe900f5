{{- define "stepwatch.imageName" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "stepwatch.image" -}}
image: {{ include "stepwatch.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "stepwatch.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* With no capabilities, uid 0 has only an owner's rights over root's files. It gets no GPU either. */}}
{{- define "stepwatch.asOwnerOfHostFiles" -}}
env:
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  {{- include "stepwatch.confined" . | nindent 2 }}
{{- end }}

{{/* Takes `root` and `path`. The kubelet has no client certificate to show. */}}
{{- define "stepwatch.probe" -}}
{{- $tls := .root.Values.tls -}}
{{- if $tls.clientSecret -}}
tcpSocket: {port: metrics}
{{- else -}}
httpGet: {port: metrics, path: {{ .path }}, scheme: {{ empty $tls.secret | ternary "HTTP" "HTTPS" }}}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{/* An owner needs no capability to hand a folder to its own group. A folder that is not root's fails here. */}}
{{- define "stepwatch.socketFolderContainer" -}}
name: socket-folder
{{ include "stepwatch.image" . }}
command: [sh, -ec, 'chgrp {{ int64 .Values.runAsGroup }} "$0"; chmod 1775 "$0"', /run/stepwatch]
{{ include "stepwatch.asOwnerOfHostFiles" . }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: socket, mountPath: /run/stepwatch}
{{- end }}

{{/* It gets no GPU, as it could not start before the driver. */}}
{{- define "stepwatch.waitingContainer" -}}
name: wait-for-driver
{{ include "stepwatch.image" . }}
command:
  - sh
  - -c
  - 'echo "waiting for $1"; trap exit TERM; until [ -e "$0" ]; do sleep 1; done'
  - {{ print "/run/awaited/" (base (.Values.driver).readyFile) | quote }}
  - {{ quote (.Values.driver).readyFile }}
env:
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
securityContext:
  {{- include "stepwatch.confined" . | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: awaited, mountPath: /run/awaited, readOnly: true, mountPropagation: HostToContainer}
{{- end }}

{{/* Takes `root` and the user's `container`, and fills in what that leaves out. */}}
{{- define "stepwatch.ownInitContainer" -}}
{{- $container := dict "resources" .root.Values.resources -}}
{{- $_ := set $container "securityContext" (include "stepwatch.confined" . | fromYaml) -}}
{{- if not .container.image }}
{{- $container = merge $container (include "stepwatch.image" .root | fromYaml) -}}
{{- end }}
{{- range $key, $value := .container }}
{{- $_ := set $container $key $value -}}
{{- end }}
{{- toYaml $container }}
{{- end }}

{{- define "stepwatch.daemonContainer" -}}
{{- $security := include "stepwatch.confined" . | fromYaml -}}
{{- if (.Values.securityContext).privileged }}
{{- $security = omit $security "allowPrivilegeEscalation" -}}{{/* Kubernetes refuses the two together. */}}
{{- end -}}
name: stepwatch
{{ include "stepwatch.image" . }}
args:
  - serve
  - --config=/etc/stepwatch/stepwatch.yaml
  - --web.listen-address=[{{ .Values.listenHost }}]:{{ .Values.port }}
  - --listen=unix:/run/stepwatch/stepwatch.sock
  {{- if .Values.trainerService.enabled }}
  - --listen=tcp:[{{ .Values.listenHost }}]:{{ .Values.trainerService.port }}
  {{- end }}
  {{- if or .Values.tls.secret (.Values.basicAuth).secret }}
  - --web.config.file=/etc/stepwatch/web.yaml
  {{- end }}
  {{- if .Values.podResources.enabled }}
  - --pods.file=/run/holders/pods.json
  {{- end }}
  {{- if (.Values.podStatus).enabled }}
  - --kubernetes.credentials=/run/credentials
  {{- end }}
  {{- if (.Values.driver).restartWhenLate }}
  - --late-driver.file=/run/restarts/count
  {{- end }}
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  {{- range $name, $value := .Values.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
ports:
  - {name: metrics, containerPort: {{ .Values.port }}}
  {{- if .Values.trainerService.enabled }}
  - {name: trainers, containerPort: {{ .Values.trainerService.port }}}
  {{- end }}
startupProbe:
  {{- include "stepwatch.probe" (dict "root" . "path" "/-/healthy") | nindent 2 }}
  periodSeconds: 5
  failureThreshold: 120
readinessProbe:
  {{- include "stepwatch.probe" (dict "root" . "path" "/-/ready") | nindent 2 }}
  periodSeconds: 5
livenessProbe:
  {{- include "stepwatch.probe" (dict "root" . "path" "/-/healthy") | nindent 2 }}
  periodSeconds: 10
  failureThreshold: 6
securityContext:
  {{- mergeOverwrite $security (.Values.securityContext | default dict) | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/stepwatch, readOnly: true}
  - {name: socket, mountPath: /run/stepwatch}
  {{- if (.Values.podStatus).enabled }}
  - {name: credentials, mountPath: /run/credentials, readOnly: true}
  {{- end }}
  {{- if .Values.podResources.enabled }}
  - {name: holders, mountPath: /run/holders, readOnly: true}
  {{- end }}
  {{- if (.Values.driver).restartWhenLate }}
  - {name: restarts, mountPath: /run/restarts}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* It has no probe, so a kubelet that fails does not make the pod unready. */}}
{{- define "stepwatch.podsContainer" -}}
name: pods
{{ include "stepwatch.image" . }}
args: [pods, --socket=/run/pod-resources/kubelet.sock, --output=/run/holders/pods.json]
{{ include "stepwatch.asOwnerOfHostFiles" . }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.podResources.resources | nindent 2 }}
volumeMounts:
  - {name: pod-resources, mountPath: /run/pod-resources, readOnly: true}
  - {name: holders, mountPath: /run/holders}
{{- end }}

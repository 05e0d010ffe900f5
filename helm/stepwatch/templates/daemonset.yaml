{{- if and .Values.tls.clientSecret (not .Values.tls.secret) }}
{{- fail "tls.clientSecret needs tls.secret" }}
{{- end }}
{{- if and .Values.trainerService.enabled (eq (int .Values.port) (int .Values.trainerService.port)) }}
{{- fail "trainerService.port must differ from port" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "stepwatch.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stepwatch.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0 # a node has one socket, so the old daemon goes first
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "stepwatch.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "kubectl.kubernetes.io/default-container" "stepwatch") .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- if (.Values.podStatus).enabled }}
      serviceAccountName: {{ include "stepwatch.name" . | quote }}
      {{- end }}
      enableServiceLinks: false
      securityContext:
        {{- $user := int64 .Values.runAsUser }}
        {{- $group := int64 .Values.runAsGroup }}
        {{- $security := dict "runAsNonRoot" true "runAsUser" $user "runAsGroup" $group "fsGroup" $group }}
        {{- $_ := set $security "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- mergeOverwrite $security (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      affinity:
        {{- .Values.affinity | default (include "stepwatch.awayDuringUpgrades" . | fromYaml) | toYaml | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if or .Values.hostSocket.enabled (.Values.driver).readyFile .Values.initContainers }}
      initContainers:
        {{- if (.Values.driver).readyFile }}
        - {{ include "stepwatch.waitingContainer" . | indent 10 | trim }}
        {{- end }}
        {{- range .Values.initContainers }}
        - {{ include "stepwatch.ownInitContainer" (dict "root" $ "container" .) | indent 10 | trim }}
        {{- end }}
        {{- if .Values.hostSocket.enabled }}
        - {{ include "stepwatch.socketFolderContainer" . | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - {{ include "stepwatch.daemonContainer" . | indent 10 | trim }}
        {{- if .Values.podResources.enabled }}
        - {{ include "stepwatch.podsContainer" . | indent 10 | trim }}
        {{- end }}
      volumes:
        # The kubelet swaps this folder's contents when a source changes, and the daemon reloads.
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: {{ include "stepwatch.name" . | quote }}}
              {{- if .Values.trainerService.enabled }}
              - secret:
                  name: {{ include "stepwatch.tokenSecret" . | quote }}
                  items: [{key: token, path: secrets/token}]
              {{- end }}
              {{- with .Values.tls.secret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: secrets/tls.crt}, {key: tls.key, path: secrets/tls.key}]
              {{- end }}
              {{- with .Values.tls.clientSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: secrets/client-ca.crt}]
              {{- end }}
              {{- with (.Values.basicAuth).secret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: username, path: secrets/username}, {key: password, path: secrets/password}]
              {{- end }}
        {{- if (.Values.podStatus).enabled }}
        - name: credentials
          projected:
            defaultMode: 288
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, optional: true}
        {{- end }}
        - name: socket
          {{- if .Values.hostSocket.enabled }}
          hostPath: {path: {{ quote .Values.hostSocket.folder }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if .Values.podResources.enabled }}
        # The folder, as a restarted kubelet makes a new socket. A wrong path must not keep the daemon from starting.
        - name: pod-resources
          hostPath: {path: {{ quote .Values.podResources.folder }}, type: DirectoryOrCreate}
        - name: holders
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- end }}
        {{- with (.Values.driver).readyFile }}
        - name: awaited
          hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if (.Values.driver).restartWhenLate }}
        - name: restarts
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

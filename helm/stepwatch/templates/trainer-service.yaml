{{- if .Values.trainerService.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "stepwatch.metadata" (dict "root" .) | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true # a trainer has no other daemon to turn to
  selector:
    {{- include "stepwatch.selector" . | nindent 4 }}
  ports:
    - {name: trainers, port: {{ .Values.trainerService.port }}, targetPort: trainers}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "stepwatch.tokenSecret" .) | dig "data" "token" "" | b64dec }}
{{- $token := $stored | default (randAlphaNum 40) }}
{{- if not .Values.trainerService.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "stepwatch.metadata" (dict "root" . "suffix" "token") | nindent 2 }}
data:
  token: {{ b64enc $token | quote }}
{{- else if and .Values.trainerService.namespaces (not $stored) }}
{{- fail "trainerService.namespaces cannot read existingSecret here: make their tokens as docs/kubernetes.md says" }}
{{- end }}
{{- range without (.Values.trainerService.namespaces | default list) .Release.Namespace }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata := include "stepwatch.metadata" (dict "root" $ "namespace" .) | fromYaml }}
  {{- set $metadata "name" $.Values.injection.tokenSecret | toYaml | nindent 2 }}
data:
  token: {{ printf "%s:%s" . (printf "%s:%s" . (trim $token) | sha256sum) | b64enc | quote }}
{{- end }}
{{- end }}

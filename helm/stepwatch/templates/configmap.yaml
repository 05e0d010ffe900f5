{{- $config := deepCopy (.Values.config | default dict) }}
{{- if .Values.trainerService.enabled }}
{{- $_ := set $config "token_file" "secrets/token" }}
{{- end }}
{{- if not (or (hasKey $config "show_stacks") (.Values.basicAuth).secret .Values.tls.clientSecret .Values.networkPolicy.enabled) }}
{{- $_ := set $config "show_stacks" false }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stepwatch.metadata" (dict "root" .) | nindent 2 }}
data:
  stepwatch.yaml: |
    {{- toYaml $config | nindent 4 }}
  {{- if or .Values.tls.secret (.Values.basicAuth).secret }}
  web.yaml: |
    {{- if (.Values.basicAuth).secret }}
    basic_auth:
      username_file: secrets/username
      password_file: secrets/password
    {{- end }}
    {{- if .Values.tls.secret }}
    tls_server_config:
      cert_file: secrets/tls.crt
      key_file: secrets/tls.key
      {{- if .Values.tls.clientSecret }}
      client_auth_type: RequireAndVerifyClientCert
      client_ca_file: secrets/client-ca.crt
      {{- end }}
    {{- end }}
  {{- end }}
  {{- range $name, $content := .Values.files }}
  {{- dict $name (kindIs "string" $content | ternary $content (toPrettyJson $content)) | toYaml | nindent 2 }}
  {{- end }}

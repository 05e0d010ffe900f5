{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* A rule with an empty `from` would let everyone in, so it is left out. */}}
{{- $ingress := list }}
{{- with $policy.metricsFrom }}
{{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" "metrics"))) }}
{{- end }}
{{- if and .Values.trainerService.enabled $policy.trainersFrom }}
{{- $ingress = append $ingress (dict "from" $policy.trainersFrom "ports" (list (dict "port" "trainers"))) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stepwatch.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stepwatch.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $ingress }}
  ingress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- $egress := $policy.egress | default list }}
  {{- if (.Values.podStatus).enabled }}
  {{- $egress = append $egress (dict "ports" (list (dict "port" 443) (dict "port" 6443))) }}{{/* the API server */}}
  {{- end }}
  {{- with $egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

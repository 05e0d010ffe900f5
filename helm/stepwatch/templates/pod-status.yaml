{{- if (.Values.podStatus).enabled }}
{{- $name := include "stepwatch.name" . }}
{{- /* Neither of the last two belongs to a namespace, so the name tells releases apart. */}}
{{- $metadata := omit (include "stepwatch.metadata" (dict "root" .) | fromYaml) "namespace" }}
{{- $_ := set $metadata "name" (print $name "." .Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stepwatch.metadata" (dict "root" .) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  # A pod whose name it knows. It can list none.
  - {apiGroups: [""], resources: [pods/status], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}

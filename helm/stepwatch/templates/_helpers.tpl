{{/* Short enough to take a suffix within a Service name's 63 characters. */}}
{{- define "stepwatch.name" -}}
{{- $name := contains "stepwatch" .Release.Name | ternary .Release.Name (print .Release.Name "-stepwatch") -}}
{{- $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "stepwatch.selector" -}}
app.kubernetes.io/name: stepwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes `root`, and optionally a name's `suffix`, a `namespace` and more `labels`. */}}
{{- define "stepwatch.metadata" -}}
{{- $own := include "stepwatch.selector" .root | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" .root.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service -}}
name: {{ list (include "stepwatch.name" .root) .suffix | compact | join "-" | quote }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels:
  {{- merge $own (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* The GPU Operator changes these labels before it unloads the driver or changes MIG. A node without them passes. */}}
{{- define "stepwatch.awayDuringUpgrades" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          {{- range list "client" "dcgm-exporter" }}
          - key: nvidia.com/gpu.deploy.{{ . }}
            operator: NotIn
            values: [paused-for-driver-upgrade, paused-for-mig-change]
          {{- end }}
{{- end }}

{{- define "stepwatch.tokenSecret" -}}
{{- .Values.trainerService.existingSecret | default (print (include "stepwatch.name" .) "-token") -}}
{{- end }}

{{/* The newest admission policy that the cluster serves. `helm template` knows no kinds, so there the version decides. */}}
{{- define "stepwatch.policyApiVersion" -}}
{{- $served := "" -}}
{{- range list "v1alpha1" "v1beta1" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) -}}
{{- $served = . -}}
{{- end -}}
{{- end -}}
{{- if not (or $served (.Capabilities.APIVersions.Has "apps/v1/DaemonSet")) -}}
{{- range $since, $version := dict "1.32" "v1alpha1" "1.34" "v1beta1" "1.36" "v1" -}}
{{- if semverCompare (printf ">=%s.0-0" $since) $.Capabilities.KubeVersion.Version -}}
{{- $served = $version -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $advice := "injection needs MutatingAdmissionPolicy, which this cluster does not serve: see docs/kubernetes.md" -}}
admissionregistration.k8s.io/{{ required $advice $served }}
{{- end }}

{{- if (.Values.injection).enabled }}
{{- if not (or .Values.hostSocket.enabled .Values.trainerService.enabled) }}
{{- fail "injection needs hostSocket or trainerService, or trainers could reach no daemon" }}
{{- end }}
{{- $apiVersion := include "stepwatch.policyApiVersion" . }}
{{- /* Neither object belongs to a namespace, so the name tells releases apart. */}}
{{- $metadata := omit (include "stepwatch.metadata" (dict "root" .) | fromYaml) "namespace" }}
{{- $_ := set $metadata "name" (print $metadata.name "." .Release.Namespace) }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Ignore # the pod then starts as it was written
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: has-no-client-yet
      expression: >-
        !(object.spec.?volumes.orValue([]) + object.spec.?initContainers.orValue([]) + object.spec.containers)
          .exists(item, item.name.startsWith("stepwatch-client"))
        && !object.spec.containers.exists(c,
          c.?volumeMounts.orValue([]).exists(mount, mount.mountPath.startsWith("/stepwatch-client")))
    - name: runs-linux
      expression: object.spec.?os.name.orValue("linux") == "linux"
    - name: is-no-mirror-of-a-static-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  variables:
    {{- include "stepwatch.injection.variables" . | nindent 4 }}
  mutations:
    # One mutation, so that an error leaves nothing half done.
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          variables.whyNot != "" ? (
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}])
            + [JSONPatch{op: "add", path: "/metadata/annotations/stepwatch~1not-watched", value: variables.whyNot}]
          ) :
          {{- range $number, $part := list "lists" "volumes" "initContainers" "paths" "settings" }}
          {{- print (empty $number | ternary "" "+ ") (include (print "stepwatch.injection." $part) $) | nindent 10 }}
          {{- end }}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ quote $metadata.name }}
  matchResources:
    objectSelector:
      matchLabels:
        {{ quote .Values.injection.label }}: "true"
    namespaceSelector:
      {{- toYaml .Values.injection.namespaceSelector | nindent 6 }}
{{- end }}

{{/* What the policy makes of a pod, as CEL variables. A CEL literal holds one type, hence each dyn(). */}}
{{- define "stepwatch.injection.variables" -}}
- name: podSecurity
  expression: namespaceObject.metadata.?labels["pod-security.kubernetes.io/enforce"].orValue("")
# Pod Security would refuse a pod with a host folder. A namespace with no label may still have a default level.
- name: usesSocket
  expression: '{{ .Values.hostSocket.enabled }} && variables.podSecurity == "privileged"'
- name: hasRoute
  expression: variables.usesSocket || {{ .Values.trainerService.enabled }}
- name: withGpus
  expression: >-
    object.spec.containers.filter(c, size(c.?resources.claims.orValue([])) > 0
      || c.?resources.limits.orValue({}).exists(name, name.startsWith("nvidia.com/")))
- name: chosen
  expression: >-
    "stepwatch/containers" in object.metadata.?annotations.orValue({})
      ? object.metadata.annotations["stepwatch/containers"].split(",").map(name, name.trim())
      : (size(variables.withGpus) > 0 ? variables.withGpus : object.spec.containers).map(c, c.name)
# The containers to watch: each one, where it is in the pod, and the names in its `env`.
- name: targets
  expression: >-
    object.spec.containers.filter(c, c.name in variables.chosen).map(c, {
      "container": dyn(c),
      "number": dyn(string(object.spec.containers.map(other, other.name).indexOf(c.name))),
      "at": dyn("/spec/containers/" + string(object.spec.containers.map(other, other.name).indexOf(c.name))),
      "names": dyn(c.?env.orValue([]).map(entry, entry.name))
    })
- name: withoutPath
  expression: variables.targets.filter(t, !("PYTHONPATH" in t.names))
# Of two entries with one name, the last counts.
- name: withPath
  expression: >-
    variables.targets.filter(t, "PYTHONPATH" in t.names).map(t, {
      "target": dyn(t),
      "index": dyn(t.names.lastIndexOf("PYTHONPATH")),
      "entry": dyn(t.container.env[t.names.lastIndexOf("PYTHONPATH")])
    })
- name: withPathFrom
  expression: variables.withPath.filter(p, has(p.entry.valueFrom))
# Those whose PYTHONPATH may come from their image.
- name: unsure
  expression: >-
    !{{ .Values.injection.readImagePath }} ? [] : variables.withoutPath + variables.withPathFrom.filter(p,
      p.entry.valueFrom.?configMapKeyRef.optional.orValue(false)
      || p.entry.valueFrom.?secretKeyRef.optional.orValue(false)).map(p, p.target)
- name: unaddressed
  expression: variables.targets.filter(t, !("STEPWATCH_ADDRESS" in t.names))
# The init containers ask for as much as the first of these. Quotas, limit ranges and the QoS class then see no change.
- name: roomy
  expression: >-
    variables.targets.map(t, t.container).filter(c,
      !quantity(c.?resources.limits.memory.orValue("1Gi")).isLessThan(quantity("64Mi")))
- name: whyNot
  expression: >-
    !variables.hasRoute ? "the namespace is not labelled privileged, and the chart has no trainerService"
    : size(variables.targets) == 0 ? "no container has a name in stepwatch/containers"
    : size(variables.roomy) == 0 ? "its containers may use under 64Mi" : ""
- name: record
  expression: object.metadata.?annotations["stepwatch/record"].orValue("")
- name: user
  expression: >-
    ([variables.roomy[0].?securityContext.runAsUser.orValue(0), object.spec.?securityContext.runAsUser.orValue(0)]
      .filter(id, id != 0) + [65532])[0]
- name: workloads
  expression: >-
    {{ toJson .Values.injection.workloadLabels }}
      .map(label, object.metadata.labels[?label].orValue("")).filter(name, name != "")
- name: client
  expression: '"/stepwatch-client/stepwatch/launch/injected"'
# Each goes before the last. Admission cannot see an image's ENV, so a shell in the image saves its PYTHONPATH.
# The image may have none, so the first container leaves one, with its loader and libraries.
- name: initContainers
  expression: >-
    variables.unsure.map(t, {
      "name": dyn("stepwatch-client-path-" + t.number),
      "image": dyn(t.container.image),
      "imagePullPolicy": dyn(t.container.imagePullPolicy),
      "command": dyn([
        "/stepwatch-client/shell/ld", "--library-path", "/stepwatch-client/shell", "/stepwatch-client/shell/sh", "-c",
        "printf %s \"$PYTHONPATH\" >\"$0/PYTHONPATH\" && printf %s \"$1\" >\"$0/sitecustomize.py\"; exit 0",
        "/stepwatch-client/image-" + t.number,
        {{ .Files.Get "files/image_path.py" | toJson }}
      ]),
      "env": dyn(t.container.?env.orValue([]).filter(entry, entry.name == "PYTHONPATH").map(entry, dyn(entry))
        + [dyn({"name": "LD_PRELOAD", "value": ""})]),
      "envFrom": dyn(t.container.?envFrom.orValue([]))
    }) + [{
      "name": dyn("stepwatch-client"),
      "image": dyn({{ include "stepwatch.imageName" . | toJson }}),
      "imagePullPolicy": dyn("{{ eq .Values.image.pullPolicy "Never" | ternary "Never" "IfNotPresent" }}"),
      "command": dyn(["/bin/sh", "-c", {{ .Files.Get "files/copy-client.sh" | toJson }}, "/stepwatch-client"]
        + variables.unsure.map(t, "image-" + t.number)),
      "env": dyn([]),
      "envFrom": dyn([])
    }]
{{- end }}

# A training job whose image has no stepwatch, for a cluster without admission policies: see docs/kubernetes.md.
# It needs the chart's trainerService, and a copy of the token's Secret in its namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: mistral-sft
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      initContainers:
        - name: stepwatch-client
          image: stepwatch:0.1.0 # the daemon's, which is on the node already
          # If the copy fails, the job trains unwatched.
          command: [/bin/sh, -c, 'timeout 60 stepwatch copy-client "$0"; exit 0', /stepwatch-client]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: 1, memory: 128Mi}
          volumeMounts:
            - {name: stepwatch-client, mountPath: /stepwatch-client}
      containers:
        - name: trainer
          image: your-trainer:1
          command: [python, train.py]
          env:
            # This replaces the image's own PYTHONPATH. If it has one, add it after a colon.
            - {name: PYTHONPATH, value: /stepwatch-client/stepwatch/launch/injected}
            - {name: STEPWATCH_ADDRESS, value: "tcp:stepwatch.stepwatch.svc:10174"} # SERVICE.NAMESPACE.svc
            - {name: STEPWATCH_TOKEN_FILE, value: /run/stepwatch-token/token}
            - {name: STEPWATCH_WORKLOAD, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: stepwatch-client, mountPath: /stepwatch-client, readOnly: true}
            - {name: token, mountPath: /run/stepwatch-token, readOnly: true}
      volumes:
        - {name: stepwatch-client, emptyDir: {medium: Memory}}
        - {name: token, secret: {secretName: stepwatch-token, optional: true}}

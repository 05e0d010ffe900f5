# A training job for a namespace that enforces the `restricted` Pod Security level. It needs the chart's
# trainerService, its namespace's token, and a volume claim named `runs`: see docs/kubernetes.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: qwen-lora
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: trainer
          image: your-trainer:1 # with stepwatch installed
          command: [stepwatch, run, --, python, train.py]
          env:
            - {name: STEPWATCH_ADDRESS, value: "tcp:stepwatch.stepwatch.svc:10174"} # SERVICE.NAMESPACE.svc
            - {name: STEPWATCH_TOKEN_FILE, value: /run/stepwatch-token/token}
            - {name: STEPWATCH_JOB, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}}
            - {name: STEPWATCH_RECORD, value: /runs/$(STEPWATCH_JOB)} # all its attempts, for `stepwatch report`
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: runs, mountPath: /runs}
            - {name: token, mountPath: /run/stepwatch-token, readOnly: true}
      volumes:
        - {name: runs, persistentVolumeClaim: {claimName: runs}}
        # A file follows a change of token. Without the Secret, the job trains unwatched.
        - {name: token, secret: {secretName: stepwatch-token, optional: true}}

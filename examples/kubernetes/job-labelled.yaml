# A training job that knows nothing of stepwatch but one label. It needs the chart's `injection`: see docs/kubernetes.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: llama-dpo
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {stepwatch/watch: "true"} # on the pod, not on the Job
      annotations: {stepwatch/record: /runs} # optional: keeps the run in /runs/llama-dpo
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
          image: your-trainer:1
          command: [python, train.py]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {nvidia.com/gpu: 1, cpu: 8, memory: 64Gi}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - {name: runs, persistentVolumeClaim: {claimName: runs}}

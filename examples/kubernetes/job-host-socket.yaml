# A training job that reports through its node's socket. Its namespace must allow hostPath volumes,
# and have a volume claim named `runs`.
apiVersion: batch/v1
kind: Job
metadata:
  name: llama-sft
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: trainer
          image: your-trainer:1 # with stepwatch installed
          command: [stepwatch, run, --, torchrun, --standalone, --nproc-per-node=8, train.py]
          env:
            - {name: STEPWATCH_JOB, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}}
            - {name: STEPWATCH_RECORD, value: /runs/$(STEPWATCH_JOB)} # all its attempts, for `stepwatch report`
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: runs, mountPath: /runs}
            # Read-only is enough to connect. Mount the folder: a restarted daemon makes a new socket.
            - {name: stepwatch, mountPath: /run/stepwatch, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: runs, persistentVolumeClaim: {claimName: runs}}
        # The job starts even on a node that has no daemon yet.
        - {name: stepwatch, hostPath: {path: /run/stepwatch, type: DirectoryOrCreate}}
        - {name: shared-memory, emptyDir: {medium: Memory}}

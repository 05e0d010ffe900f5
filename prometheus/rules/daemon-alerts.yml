# Alerts that a GPU is sick, that something is unwatched, or that a figure cannot be trusted.
# docs/runbook.md has an entry for each.
groups:
  - name: stepwatch-daemon-alerts
    rules:
      - alert: StepwatchDaemonDown
        expr: up{job=~".*stepwatch.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The stepwatch daemon at {{ $labels.instance }} does not answer
          description: >-
            Its ranks are not watched, and their jobs get no verdict across nodes. Check the node, then the daemon's
            log.
          runbook: docs/runbook.md#stepwatchdaemondown
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchdaemondown'

      # A node whose devices are replayed or reported by trainers does without NVML.
      - alert: StepwatchNvmlDown
        expr: stepwatch_nvml_up == 0 unless on (instance) stepwatch_gpu_info{source!="nvml"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            NVML does not answer on {{ $labels.instance }}
          description: >-
            The node's GPUs are not watched. Run nvidia-smi there, then read the daemon's log.
          runbook: docs/runbook.md#stepwatchnvmldown
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchnvmldown'

      - record: gpu_reason:stepwatch_gpu_fault:info
        expr: stepwatch_gpu_fault_info

      - alert: StepwatchGpuDown
        expr: stepwatch_gpu_up == 0 unless on (instance) stepwatch_nvml_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} does not answer
          description: >-
            Read the XID in dmesg, and drain the node.
          runbook: docs/runbook.md#stepwatchgpudown
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchgpudown'

      # A GPU that falls off the bus can make the driver ask for a reboot on each of the others.
      - alert: StepwatchGpuNeedsRecovery
        expr: |
          stepwatch_gpu_recovery_action_info{action!="none"}
          unless on (instance, gpu) stepwatch_gpu_up == 0
          unless (stepwatch_gpu_recovery_action_info{action=~".*_reboot"} and on (instance) stepwatch_gpu_up == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} needs {{ $labels.action }}
          description: >-
            The next job on it will probably fail. Drain the node, and do what the driver asks for.
          runbook: docs/runbook.md#stepwatchgpuneedsrecovery
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchgpuneedsrecovery'

      # One fault often shows in several ways, and on several GPUs. So this is one alert for the node, and it
      # waits a minute to see whether one of the two above will speak. A GPU's neighbours report XIDs for their
      # links to it.
      - alert: StepwatchNodeUnhealthy
        expr: |
          count without (gpu) (group without (reason) (
            gpu_reason:stepwatch_gpu_fault:info
            unless on (instance, gpu) ALERTS{alertname=~"StepwatchGpuDown|StepwatchGpuNeedsRecovery"}
            unless (
              gpu_reason:stepwatch_gpu_fault:info{reason=~"xid|needs_recovery"}
              and on (instance) ALERTS{alertname=~"StepwatchGpuDown|StepwatchGpuNeedsRecovery"}
            )
          ))
        for: 1m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} has a hardware fault on {{ $value }} of its GPUs:
            {{- $faults := printf "gpu_reason:stepwatch_gpu_fault:info{instance=%q}" $labels.instance | query }}
            {{- range $i, $f := $faults | sortByLabel "reason" | sortByLabel "gpu" }}
            {{- if lt $i 4 }}{{ if $i }},{{ end }} {{ $f.Labels.reason }} on {{ $f.Labels.gpu }}
            {{- else if eq $i 4 }} and more{{ end }}{{ end }}
          description: >-
            Drain the node. stepwatch health there gives the details.
          runbook: docs/runbook.md#stepwatchnodeunhealthy
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchnodeunhealthy'

      - alert: StepwatchPcieDegraded
        expr: count without (gpu) (stepwatch_gpu_pcie_link_degraded)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has a degraded PCIe link on {{ $value }} of its GPUs
          description: >-
            Copies to and from that GPU are slower. stepwatch status there names it.
          runbook: docs/runbook.md#stepwatchpciedegraded
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchpciedegraded'

      - alert: StepwatchReloadFailed
        expr: count by (job) (stepwatch_config_last_reload_successful == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The config failed to load on {{ $value }} of the daemons
            {{- range printf "topk(1, stepwatch_config_last_reload_successful{job=%q} == 0)" $labels.job | query }}, such
            as {{ .Labels.instance }}{{ end }}
          description: >-
            They keep the config from before. Run stepwatch check on the file, mend it and reload.
          runbook: docs/runbook.md#stepwatchreloadfailed
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchreloadfailed'

      # One bad line leaves the range before `for` is up.
      - alert: StepwatchMessagesRejected
        expr: sum by (reason) (increase(stepwatch_messages_rejected_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Trainers' messages keep being rejected as {{ $labels.reason }}
            {{- range printf "topk(1, increase(stepwatch_messages_rejected_total{reason=%q}[5m]))" $labels.reason | query }},
            most of all on {{ .Labels.instance }}{{ end }}
          description: >-
            Some job's figures are incomplete. That daemon's log says what was wrong with them.
          runbook: docs/runbook.md#stepwatchmessagesrejected
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchmessagesrejected'

      - alert: StepwatchImplausibleMfu
        expr: |
          count by (training_job) (stepwatch_mfu_implausible == 1)
          * on (training_job) group_left (slurm_job, user, account, namespace, workload) training_job:stepwatch_owner:info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            MFU is above 1 in job {{ $labels.training_job }} on {{ $value }} of its ranks
            {{- range printf "topk(1, stepwatch_mfu_ratio{training_job=%q})" $labels.training_job | query }}: rank
            {{ .Labels.rank }} ({{ .Labels.instance }}) shows {{ .Value | printf "%.2f" }}{{ end }}
          description: >-
            No GPU can do that, so an input is wrong. Check the job's precision, tensor_parallel, pipeline_parallel,
            flop_per_token and peak_flops.
          runbook: docs/runbook.md#stepwatchimplausiblemfu
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchimplausiblemfu'

      - alert: StepwatchJobNameShared
        expr: |
          count by (training_job) (count by (training_job, rank) (rank:stepwatch_rank_up:running) > 1)
          * on (training_job) group_left (slurm_job, user, account, namespace, workload) training_job:stepwatch_owner:info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Several running jobs are named {{ $labels.training_job }}
          description: >-
            Their job-wide figures are mixed, and they get no verdict across nodes. Give each its own name with
            stepwatch run --job.
          runbook: docs/runbook.md#stepwatchjobnameshared
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchjobnameshared'

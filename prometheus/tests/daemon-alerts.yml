# Alerts on the daemons themselves.
rule_files: [../rules/verdicts.yml, ../rules/daemon-alerts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings, stepwatch-daemon-alerts]
tests:
  - name: a daemon is down, and other targets are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="stepwatch",instance="a"}', values: 0x5}
      - {series: 'up{job="stepwatch",instance="b"}', values: 1x5}
      - {series: 'up{job="node",instance="c"}', values: 0x5}
    alert_rule_test:
      - {alertname: StepwatchDaemonDown, eval_time: 4m}
      - alertname: StepwatchDaemonDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: stepwatch, instance: a, severity: warning}
            exp_annotations:
              summary: >-
                The stepwatch daemon at a does not answer
              description: >-
                Its ranks are not watched, and their jobs get no verdict across nodes. Check the node, then the
                daemon's log.
              runbook: docs/runbook.md#stepwatchdaemondown
              runbook_url: /user/runbook.md#stepwatchdaemondown

  - name: NVML is down, which is not an alert for each GPU, nor any under replay
    interval: 1m
    input_series:
      - {series: 'stepwatch_nvml_up{instance="a"}', values: 0x5}
      - {series: 'stepwatch_gpu_up{instance="a",gpu="g"}', values: 0x5}
      - {series: 'stepwatch_nvml_up{instance="b"}', values: 0x5}
      - {series: 'stepwatch_gpu_info{instance="b",gpu="r",source="replay"}', values: 1x5}
    alert_rule_test:
      - {alertname: StepwatchNvmlDown, eval_time: 4m}
      - {alertname: StepwatchGpuDown, eval_time: 5m}
      - alertname: StepwatchNvmlDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: >-
                NVML does not answer on a
              description: >-
                The node's GPUs are not watched. Run nvidia-smi there, then read the daemon's log.
              runbook: docs/runbook.md#stepwatchnvmldown
              runbook_url: /user/runbook.md#stepwatchnvmldown

  - name: a GPU under a rank is down, and what it does to its neighbour is the same page
    interval: 1m
    input_series:
      - {series: 'stepwatch_nvml_up{instance="a"}', values: 1x5}
      - {series: 'stepwatch_gpu_up{instance="a",gpu="fine"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="a",gpu="fine",reason="xid"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="a",gpu="fine",reason="needs_recovery"}', values: 1x5}
      - {series: 'stepwatch_gpu_recovery_action_info{instance="a",gpu="fine",action="node_reboot"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="a",gpu="used",reason="not_answering"}', values: 1x5}
      - {series: 'stepwatch_gpu_up{instance="a",gpu="used"}', values: 0x5}
      - {series: 'stepwatch_rank_info{training_job="j",rank="0",instance="a",gpu="used"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="gpu_fault"}', values: 1x5}
    alert_rule_test:
      - {alertname: StepwatchNvmlDown, eval_time: 5m}
      - {alertname: StepwatchNodeUnhealthy, eval_time: 1m}
      - {alertname: StepwatchNodeUnhealthy, eval_time: 5m}
      - {alertname: StepwatchGpuNeedsRecovery, eval_time: 5m}
      - alertname: StepwatchGpuDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, gpu: used, severity: critical}
            exp_annotations:
              summary: >-
                GPU used on a does not answer
              description: >-
                Read the XID in dmesg, and drain the node.
              runbook: docs/runbook.md#stepwatchgpudown
              runbook_url: /user/runbook.md#stepwatchgpudown

  - name: a GPU under a rank asks for a reset; one that is down has its alert already
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_recovery_action_info{instance="a",gpu="fine",action="none"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="a",gpu="used",reason="uncorrected_ecc"}', values: 1x5}
      - {series: 'stepwatch_gpu_recovery_action_info{instance="a",gpu="down",action="gpu_reset"}', values: 1x5}
      - {series: 'stepwatch_gpu_recovery_action_info{instance="a",gpu="used",action="gpu_reset"}', values: 1x5}
      - {series: 'stepwatch_gpu_up{instance="a",gpu="down"}', values: 0x5}
      - {series: 'stepwatch_rank_info{training_job="j",rank="0",instance="a",gpu="used"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="gpu_fault"}', values: 1x5}
    alert_rule_test:
      - {alertname: StepwatchGpuNeedsRecovery, eval_time: 1m}
      - {alertname: StepwatchNodeUnhealthy, eval_time: 5m}
      - alertname: StepwatchGpuNeedsRecovery
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, gpu: used, action: gpu_reset, severity: critical}
            exp_annotations:
              summary: >-
                GPU used on a needs gpu_reset
              description: >-
                The next job on it will probably fail. Drain the node, and do what the driver asks for.
              runbook: docs/runbook.md#stepwatchgpuneedsrecovery
              runbook_url: /user/runbook.md#stepwatchgpuneedsrecovery

  - name: faults are one alert for the node, also once NVML has gone, until they clear
    interval: 1m
    input_series:
      - {series: 'stepwatch_nvml_up{instance="a",cluster="east"}', values: 1 1 0x8}
      - {series: 'stepwatch_gpu_up{instance="a",cluster="east",gpu="g"}', values: 1 1 0x8}
      - {series: 'stepwatch_gpu_fault_info{instance="a",cluster="east",gpu="g",reason="xid"}', values: 1x4 stale}
      - {series: 'stepwatch_gpu_xid_errors_total{instance="a",cluster="east",gpu="g",xid="48"}', values: 1x4 stale}
      - {series: 'stepwatch_gpu_fault_info{instance="a",cluster="east",gpu="g",reason="uncorrected_ecc"}', values: 1x4 stale}
      - {series: 'stepwatch_gpu_fault_info{instance="a",cluster="east",gpu="h",reason="row_remap_failed"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: StepwatchNodeUnhealthy, eval_time: 0m}
      - {alertname: StepwatchNodeUnhealthy, eval_time: 8m}
      - &unhealthy
        alertname: StepwatchNodeUnhealthy
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, cluster: east, severity: critical}
            exp_annotations:
              summary: >-
                a has a hardware fault on 2 of its GPUs: uncorrected_ecc on g, xid on g, row_remap_failed on h
              description: >-
                Drain the node. stepwatch health there gives the details.
              runbook: docs/runbook.md#stepwatchnodeunhealthy
              runbook_url: /user/runbook.md#stepwatchnodeunhealthy
      - {<<: *unhealthy, eval_time: 4m}

  - name: counters alone are no fault, and a GPU that is down hides no other's bad memory
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_up{instance="a",gpu="down"}', values: 0x5}
      - {series: 'stepwatch_gpu_fault_info{instance="a",gpu="1",reason="uncorrected_ecc"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="b",gpu="2",reason="row_remap_failed"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="b",gpu="3",reason="row_remap_pending"}', values: 1x5}
      - {series: 'stepwatch_gpu_fault_info{instance="c",gpu="4",reason="xid"}', values: 1x5}
      - {series: 'stepwatch_gpu_xid_errors_total{instance="fine",gpu="5",xid="31"}', values: 1x5}
      - {series: 'stepwatch_gpu_ecc_errors_total{instance="fine",gpu="5",kind="corrected"}', values: 9x5}
      - {series: 'stepwatch_gpu_ecc_errors_total{instance="fine",gpu="5",kind="uncorrected"}', values: 0x5}
      - {series: 'stepwatch_gpu_row_remap_failed{instance="fine",gpu="5"}', values: 0x5}
    promql_expr_test:
      - {expr: 'gpu_reason:stepwatch_gpu_fault:info{instance="fine"}', eval_time: 5m}
      - expr: gpu_reason:stepwatch_gpu_fault:info + 0
        eval_time: 5m
        exp_samples:
          - {labels: '{instance="a",gpu="1",reason="uncorrected_ecc"}', value: 1}
          - {labels: '{instance="b",gpu="2",reason="row_remap_failed"}', value: 1}
          - {labels: '{instance="b",gpu="3",reason="row_remap_pending"}', value: 1}
          - {labels: '{instance="c",gpu="4",reason="xid"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="StepwatchNodeUnhealthy",alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}
          - {labels: '{instance="b"}', value: 1}
          - {labels: '{instance="c"}', value: 1}

  - name: a reload fails until the file is mended
    interval: 1m
    input_series:
      - {series: 'stepwatch_config_last_reload_successful{job="stepwatch",instance="a"}', values: 1x6}
      - {series: 'stepwatch_config_last_reload_successful{job="stepwatch",instance="b"}', values: 0x5 1}
    alert_rule_test:
      - alertname: StepwatchReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: stepwatch, severity: warning}
            exp_annotations:
              summary: >-
                The config failed to load on 1 of the daemons, such as b
              description: >-
                They keep the config from before. Run stepwatch check on the file, mend it and reload.
              runbook: docs/runbook.md#stepwatchreloadfailed
              runbook_url: /user/runbook.md#stepwatchreloadfailed
      - {alertname: StepwatchReloadFailed, eval_time: 6m}

  - name: messages keep being rejected
    interval: 1m
    input_series:
      - {series: 'stepwatch_messages_rejected_total{instance="a",reason="malformed"}', values: 0+1x12}
      - {series: 'stepwatch_messages_rejected_total{instance="b",reason="malformed"}', values: 0+9x12}
    alert_rule_test:
      - alertname: StepwatchMessagesRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {reason: malformed, severity: warning}
            exp_annotations:
              summary: >-
                Trainers' messages keep being rejected as malformed, most of all on b
              description: >-
                Some job's figures are incomplete. That daemon's log says what was wrong with them.
              runbook: docs/runbook.md#stepwatchmessagesrejected
              runbook_url: /user/runbook.md#stepwatchmessagesrejected

  - name: one bad line is no alert
    interval: 1m
    input_series:
      - {series: 'stepwatch_messages_rejected_total{instance="a",reason="malformed"}', values: 0 1x12}
    alert_rule_test:
      - {alertname: StepwatchMessagesRejected, eval_time: 11m}

  - name: an MFU above 1 is flagged until it is mended
    interval: 1m
    input_series:
      - {series: 'stepwatch_mfu_implausible{training_job="j",rank="0",instance="a"}', values: 0x11}
      - {series: 'stepwatch_mfu_ratio{training_job="j",rank="0",instance="a"}', values: 0.4x11}
      - {series: 'stepwatch_mfu_implausible{training_job="j",rank="1",instance="b"}', values: 1x10 0}
      - {series: 'stepwatch_mfu_ratio{training_job="j",rank="1",instance="b"}', values: 1.6x10 0.4}
    alert_rule_test:
      - alertname: StepwatchImplausibleMfu
        eval_time: 10m
        exp_alerts:
          - exp_labels: {training_job: j, severity: warning}
            exp_annotations:
              summary: >-
                MFU is above 1 in job j on 1 of its ranks: rank 1 (b) shows 1.60
              description: >-
                No GPU can do that, so an input is wrong. Check the job's precision, tensor_parallel,
                pipeline_parallel, flop_per_token and peak_flops.
              runbook: docs/runbook.md#stepwatchimplausiblemfu
              runbook_url: /user/runbook.md#stepwatchimplausiblemfu
      - {alertname: StepwatchImplausibleMfu, eval_time: 11m}

  - name: two jobs share a name until one ends
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x11}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="b"}', values: 1x10 0}
    alert_rule_test:
      - alertname: StepwatchJobNameShared
        eval_time: 10m
        exp_alerts:
          - exp_labels: {training_job: j, severity: warning}
            exp_annotations:
              summary: >-
                Several running jobs are named j
              description: >-
                Their job-wide figures are mixed, and they get no verdict across nodes. Give each its own name with
                stepwatch run --job.
              runbook: docs/runbook.md#stepwatchjobnameshared
              runbook_url: /user/runbook.md#stepwatchjobnameshared
      - {alertname: StepwatchJobNameShared, eval_time: 11m}

  - name: a degraded PCIe link
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_pcie_link_degraded{instance="a",gpu="GPU-1"}', values: '1x20'}
    alert_rule_test:
      - {alertname: StepwatchPcieDegraded, eval_time: 9m}
      - alertname: StepwatchPcieDegraded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a has a degraded PCIe link on 1 of its GPUs
              description: Copies to and from that GPU are slower. stepwatch status there names it.
              runbook: docs/runbook.md#stepwatchpciedegraded
              runbook_url: /user/runbook.md#stepwatchpciedegraded

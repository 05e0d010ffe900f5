# Alerts on findings.
rule_files: [../rules/verdicts.yml, ../rules/job-alerts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings, stepwatch-job-alerts,
  stepwatch-job-alerts-2]
tests:
  - name: each warning fires after 5 minutes, and ends 5 minutes after its finding
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="input_bound"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="communication_bound"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="host_bound"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="no_gpu"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="wrong_gpu"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="recompiling"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="redundant_sync"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="ranks_diverge"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="duplicate_data"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="optimizer_bound"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="checkpoint_bound"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="gc_pauses"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="uneven_work"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="pipeline_bubble"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="stage_imbalance"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="untracked_time"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="throttled"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="slowdown"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="memory_leak"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="oom_risk"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="fragmentation"}', values: 1x9 stale}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="memory_over_prediction"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})', eval_time: 4m}
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="StepwatchInputBound",cause="input_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchCommunicationBound",cause="communication_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchHostBound",cause="host_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchNoGpu",cause="no_gpu",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchWrongGpu",cause="wrong_gpu",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRecompiling",cause="recompiling",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRedundantSync",cause="redundant_sync",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRanksDiverge",cause="ranks_diverge",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchDuplicateData",cause="duplicate_data",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchOptimizerBound",cause="optimizer_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchCheckpointBound",cause="checkpoint_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchGcPauses",cause="gc_pauses",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchUnevenWork",cause="uneven_work",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchPipelineBubble",cause="pipeline_bubble",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchStageImbalance",cause="stage_imbalance",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchUntrackedTime",cause="untracked_time",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchThrottled",cause="throttled",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchSlowdown",cause="slowdown",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchMemoryLeak",cause="memory_leak",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchOomRisk",cause="oom_risk",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchFragmentation",cause="fragmentation",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchMemoryOverPrediction",cause="memory_over_prediction",severity="warning"}', value: 1}
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="StepwatchInputBound",cause="input_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchCommunicationBound",cause="communication_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchHostBound",cause="host_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchNoGpu",cause="no_gpu",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchWrongGpu",cause="wrong_gpu",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRecompiling",cause="recompiling",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRedundantSync",cause="redundant_sync",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRanksDiverge",cause="ranks_diverge",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchDuplicateData",cause="duplicate_data",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchOptimizerBound",cause="optimizer_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchCheckpointBound",cause="checkpoint_bound",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchGcPauses",cause="gc_pauses",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchUnevenWork",cause="uneven_work",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchPipelineBubble",cause="pipeline_bubble",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchStageImbalance",cause="stage_imbalance",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchUntrackedTime",cause="untracked_time",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchThrottled",cause="throttled",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchSlowdown",cause="slowdown",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchMemoryLeak",cause="memory_leak",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchOomRisk",cause="oom_risk",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchFragmentation",cause="fragmentation",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchMemoryOverPrediction",cause="memory_over_prediction",severity="warning"}', value: 1}
    alert_rule_test:
      - {alertname: StepwatchInputBound, eval_time: 16m}
      - {alertname: StepwatchCommunicationBound, eval_time: 16m}
      - {alertname: StepwatchHostBound, eval_time: 16m}
      - {alertname: StepwatchNoGpu, eval_time: 16m}
      - {alertname: StepwatchWrongGpu, eval_time: 16m}
      - {alertname: StepwatchRecompiling, eval_time: 16m}
      - {alertname: StepwatchRedundantSync, eval_time: 16m}
      - {alertname: StepwatchRanksDiverge, eval_time: 16m}
      - {alertname: StepwatchDuplicateData, eval_time: 16m}
      - {alertname: StepwatchOptimizerBound, eval_time: 16m}
      - {alertname: StepwatchCheckpointBound, eval_time: 16m}
      - {alertname: StepwatchGcPauses, eval_time: 16m}
      - {alertname: StepwatchUnevenWork, eval_time: 16m}
      - {alertname: StepwatchPipelineBubble, eval_time: 16m}
      - {alertname: StepwatchStageImbalance, eval_time: 16m}
      - {alertname: StepwatchUntrackedTime, eval_time: 16m}
      - {alertname: StepwatchThrottled, eval_time: 16m}
      - {alertname: StepwatchSlowdown, eval_time: 16m}
      - {alertname: StepwatchMemoryLeak, eval_time: 16m}
      - {alertname: StepwatchOomRisk, eval_time: 16m}
      - {alertname: StepwatchFragmentation, eval_time: 16m}
      - {alertname: StepwatchMemoryOverPrediction, eval_time: 16m}

  - name: each way to die fires
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="out_of_memory",rank="0",instance="a",cause="out_of_memory"}', values: 1 1 stale}
      - {series: 'stepwatch_finding{training_job="gpu_fault",rank="0",instance="a",cause="gpu_fault"}', values: 1 1 stale}
      - {series: 'stepwatch_finding{training_job="rank_lost",rank="0",instance="a",cause="rank_lost"}', values: 1 1 stale}
    promql_expr_test:
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="StepwatchOutOfMemory",cause="out_of_memory",severity="critical"}', value: 1}
          - {labels: '{alertname="StepwatchGpuFault",cause="gpu_fault",severity="warning"}', value: 1}
          - {labels: '{alertname="StepwatchRankLost",cause="rank_lost",severity="critical"}', value: 1}
    alert_rule_test:
      - {alertname: StepwatchOutOfMemory, eval_time: 2m}
      - {alertname: StepwatchGpuFault, eval_time: 2m}
      - {alertname: StepwatchRankLost, eval_time: 2m}

  - name: a stall warns at once, and ends when it becomes a hang
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="stall"}', values: 1 1 stale}
    promql_expr_test:
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 0m
        exp_samples:
          - {labels: '{alertname="StepwatchStall",cause="stall",severity="warning"}', value: 1}
    alert_rule_test:
      - {alertname: StepwatchStall, eval_time: 2m}

  - name: ranks lost to a known cause make one page
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="out_of_memory"}', values: 1x2}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="rank_lost"}', values: 1x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="rank_lost"}', values: 1x2}
    promql_expr_test:
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="StepwatchOutOfMemory",cause="out_of_memory",severity="critical"}', value: 1}

  - name: many ranks make one alert, whatever the job is called
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="0",instance="a",cause="input_bound"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="1",instance="b",cause="input_bound"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="2",instance="c",cause="input_bound"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="3",instance="d",cause="input_bound"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="4",instance="e",cause="input_bound"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="a \"b\"",rank="5",instance="f",cause="input_bound"}', values: 1x5}
    alert_rule_test:
      - alertname: StepwatchInputBound
        eval_time: 5m
        exp_alerts:
          - exp_labels: {training_job: a "b", cause: input_bound, severity: warning}
            exp_annotations:
              summary: >-
                input_bound in job a "b" on 6 of its ranks: rank 0 (a), rank 1 (b), rank 2 (c), rank 3 (d) and more
              description: >-
                Steps wait for data. Give the loader more workers, or move the data to faster storage.
                Run: stepwatch status --prometheus  --job 'a "b"'
              runbook: docs/runbook.md#stepwatchinputbound
              runbook_url: /user/runbook.md#stepwatchinputbound

  - name: not_learning fires once it has held, and ends
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="not_learning"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: StepwatchNotLearning, eval_time: 0m}
      - {alertname: StepwatchNotLearning, eval_time: 12m}
      - alertname: StepwatchNotLearning
        eval_time: 1m
        exp_alerts:
          - exp_labels: {training_job: j, cause: not_learning, severity: warning}
            exp_annotations:
              summary: >-
                not_learning in job j on 1 of its ranks: rank 1 (b)
              description: >-
                The job runs, but its loss is NaN or infinite, its updates are skipped, or its learning rate is 0.
                Stop it, and resume from an earlier checkpoint.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchnotlearning
              runbook_url: /user/runbook.md#stepwatchnotlearning

  - name: host_memory fires once it has held, and ends
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="host_memory"}', values: 1x5 stale}
      - {series: 'stepwatch_host_memory_time_left_seconds{training_job="j",rank="1",instance="b"}', values: 600x5}
    alert_rule_test:
      - {alertname: StepwatchHostMemory, eval_time: 4m}
      - {alertname: StepwatchHostMemory, eval_time: 12m}
      - alertname: StepwatchHostMemory
        eval_time: 5m
        exp_alerts:
          - exp_labels: {training_job: j, cause: host_memory, severity: warning}
            exp_annotations:
              summary: >-
                host_memory in job j on 1 of its ranks: rank 1 (b)
              description: >-
                Host memory or /dev/shm keeps filling and runs out in 10m 0s. Save a checkpoint, then look for what the
                script or its loader keeps.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchhostmemory
              runbook_url: /user/runbook.md#stepwatchhostmemory

  - name: cpu_starved fires once it has held, and ends
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="cpu_starved"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: StepwatchCpuStarved, eval_time: 4m}
      - {alertname: StepwatchCpuStarved, eval_time: 12m}
      - alertname: StepwatchCpuStarved
        eval_time: 5m
        exp_alerts:
          - exp_labels: {training_job: j, cause: cpu_starved, severity: warning}
            exp_annotations:
              summary: >-
                cpu_starved in job j on 1 of its ranks: rank 1 (b)
              description: >-
                Ranks wait for a core, or their cgroup throttles them. Check the CPU limit, the binding and what else
                runs on the node.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchcpustarved
              runbook_url: /user/runbook.md#stepwatchcpustarved

  - name: a leak gives the time left
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="memory_leak"}', values: 1x5}
      - {series: 'stepwatch_memory_time_left_seconds{training_job="j",rank="1",instance="b"}', values: 5400x5}
    alert_rule_test:
      - alertname: StepwatchMemoryLeak
        eval_time: 5m
        exp_alerts:
          - exp_labels: {training_job: j, cause: memory_leak, severity: warning}
            exp_annotations:
              summary: >-
                memory_leak in job j on 1 of its ranks: rank 1 (b)
              description: >-
                Tensor memory keeps growing and runs out in 1h 30m 0s. Save a checkpoint, then look for tensors that
                are kept from step to step.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchmemoryleak
              runbook_url: /user/runbook.md#stepwatchmemoryleak

  - name: a straggler that its daemon and the rules both name is one alert, and its peer's slowdown is none
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x5}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x5}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x5}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x5}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x5}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x5}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x5}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.5x5}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x5}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x5}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="straggler"}', values: 1x5}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="slowdown"}', values: 1x5}
    promql_expr_test:
      - expr: 'count by (alertname, cause, severity) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="StepwatchStraggler",cause="straggler",severity="warning"}', value: 1}
    alert_rule_test:
      - {alertname: StepwatchStraggler, eval_time: 4m}
      - alertname: StepwatchStraggler
        eval_time: 5m
        exp_alerts:
          - exp_labels: {training_job: j, rank: "1", instance: b, cause: straggler, severity: warning}
            exp_annotations:
              summary: >-
                straggler in job j: the others wait for rank 1 (b), 500ms a step
              description: >-
                See which of its phases is longer than its peers'.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchstraggler
              runbook_url: /user/runbook.md#stepwatchstraggler

  - name: of several stragglers, the one that was named first stays named
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="straggler"}', values: 1 stale 1 stale 1 1}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="straggler"}', values: 1x6}
    promql_expr_test:
      - expr: 'count by (rank) (ALERTS{alertname="StepwatchStraggler"})'
        eval_time: 2m
        exp_samples:
          - {labels: '{rank="1"}', value: 1}
      - expr: 'count by (rank) (ALERTS{alertname="StepwatchStraggler"})'
        eval_time: 5m
        exp_samples:
          - {labels: '{rank="1"}', value: 1}

  - name: a hang that its daemon and the rules both name is one page
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x3}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x3}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x3}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x3}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="data"}', values: 410x3}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x3}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 7x3}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="hang"}', values: 1x3}
    alert_rule_test:
      - {alertname: StepwatchHang, eval_time: 0m}
      - {alertname: StepwatchJobStalled, eval_time: 3m}
      - alertname: StepwatchHang
        eval_time: 3m
        exp_alerts:
          - exp_labels: {training_job: j, rank: "1", instance: b, cause: hang, severity: critical}
            exp_annotations:
              summary: >-
                hang in job j: rank 1 (b) has stopped in data for 6m 50s
              description: >-
                The other ranks wait for it. The status has the line where it stands.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchhang
              runbook_url: /user/runbook.md#stepwatchhang

  - name: a job that waits for a vanished node pages with no rank
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x3}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x3}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x3}
    alert_rule_test:
      - {alertname: StepwatchHang, eval_time: 3m}
      - alertname: StepwatchJobStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {training_job: j, severity: critical, cause: hang}
            exp_annotations:
              summary: >-
                hang in job j: every rank in view has stood still for 6m 40s, and none can be blamed
              description: >-
                This compares the ranks of all nodes, and names any that no longer answers.
                Run: stepwatch status --prometheus  --job 'j'
              runbook: docs/runbook.md#stepwatchjobstalled
              runbook_url: /user/runbook.md#stepwatchjobstalled

  - name: a step below expectation fires, unless another finding says why
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="below_expected"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="k",rank="0",instance="a",cause="below_expected"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="k",rank="1",instance="a",cause="input_bound"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname, training_job) (ALERTS{alertstate="firing"})'
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="StepwatchBelowExpected",training_job="j"}', value: 1}
          - {labels: '{alertname="StepwatchInputBound",training_job="k"}', value: 1}
    alert_rule_test:
      - {alertname: StepwatchBelowExpected, eval_time: 4m}

# Thresholds, stages, and ranks that are late now and then. Rank 0 is on node a, and rank 1 on b.
# tests/system/test_across_nodes.py plays whole jobs through the same rules.
rule_files: [../rules/verdicts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings]
tests:
  - name: a heavy stage is no straggler, and its pipeline's wait is no bubble
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 2x2}
      - {series: 'stepwatch_step_model_work_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b",stage="1"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b",stage="1"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b",stage="1"}', values: 1x2}
      - {series: 'stepwatch_step_model_work_seconds{training_job="j",rank="1",instance="b",stage="1"}', values: 2x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="stage_imbalance"}', values: 0.1x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="pipeline_bubble"}', values: 0.2x2}
      - {series: 'stepwatch_stage_bubble_seconds{training_job="j",instance="b",stage="1"}', values: 1x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="slowdown"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(stage:stepwatch_step_work_seconds:noise, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 0.006}
          - {labels: '{training_job="j",stage="1"}', value: 0.006}
      - expr: 'round(stage:stepwatch_step_work_seconds:clear, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 0.3}
          - {labels: '{training_job="j",stage="1"}', value: 0.6}
      - expr: 'round(stage:stepwatch_step_work_seconds:fast, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 1}
          - {labels: '{training_job="j",stage="1"}', value: 2}
      - expr: 'round(stage:stepwatch_step_work_seconds:usual, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 1}
          - {labels: '{training_job="j",stage="1"}', value: 2}
      - expr: 'round(stage:stepwatch_step_work_error_seconds:median, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 0.001}
          - {labels: '{training_job="j",stage="1"}', value: 0.001}
      - expr: 'round(stage:stepwatch_step_model_work_seconds:mean, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="0"}', value: 1}
          - {labels: '{training_job="j",stage="1"}', value: 2}
      - expr: 'round(stage:stepwatch_step_work_seconds:busiest, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="1"}', value: 2}
      - expr: 'round(training_job:stepwatch_step_seconds:median, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 3}
      - expr: 'round(stage:stepwatch_imbalance:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",stage="1"}', value: 1}
      - expr: 'round(rank_cause:stepwatch_slow:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="stage_imbalance"}', value: 1}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="stage_imbalance"}', value: 1}
      - {expr: 'rank:stepwatch_straggler:verdict', eval_time: 1m}
      - {expr: 'training_job_cause:stepwatch_wait_seconds:min', eval_time: 1m}

  - name: ranks that all swing take turns
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_swing_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_swing_seconds{training_job="j",rank="1",instance="b"}', values: 0.5x2}
      - {series: 'stepwatch_stage_turns_seconds{training_job="j",instance="a",cause="uneven_work"}', values: 0.4x2}
      - {series: 'stepwatch_stage_turns_seconds{training_job="j",instance="b",cause="uneven_work"}', values: 0.6x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="uneven_work"}', values: 0.15x2}
    promql_expr_test:
      - expr: 'round(training_job_cause:stepwatch_turns_seconds:mean, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",cause="uneven_work"}', value: 0.5}
      - expr: 'round(training_job_cause:stepwatch_wait_seconds:min, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",cause="uneven_work"}', value: 0.5}
      - expr: 'round(training_job_cause:stepwatch_waiting:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",cause="uneven_work"}', value: 1}

  - name: one rank that swings does not
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_swing_seconds{training_job="j",rank="0",instance="a"}', values: 0.01x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_swing_seconds{training_job="j",rank="1",instance="b"}', values: 0.5x2}
      - {series: 'stepwatch_stage_turns_seconds{training_job="j",instance="a",cause="uneven_work"}', values: 0.4x2}
      - {series: 'stepwatch_stage_turns_seconds{training_job="j",instance="b",cause="uneven_work"}', values: 0.6x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="uneven_work"}', values: 0.15x2}
    promql_expr_test:
      - {expr: 'training_job_cause:stepwatch_turns_seconds:mean', eval_time: 1m}
      - {expr: 'training_job_cause:stepwatch_waiting:verdict', eval_time: 1m}
      - {expr: 'rank_cause:stepwatch_slow:verdict', eval_time: 1m}

  - name: a rank that alone is often late is a straggler
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_late_ratio{training_job="j",rank="1",instance="b"}', values: 0.3x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="b",kind="recurring"}', values: 12x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="a",kind="stray"}', values: 0x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_step_late:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 0.3}
      - expr: 'round(rank:stepwatch_straggler:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - {expr: 'stage:stepwatch_step_work_seconds:busiest', eval_time: 1m}

  - name: but not after so few delays that it may be chance
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_late_ratio{training_job="j",rank="1",instance="b"}', values: 0.3x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="b",kind="recurring"}', values: 4x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="a",kind="stray"}', values: 0x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_step_late:ratio', eval_time: 1m}

  - name: nor while its peer is often late too
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_late_ratio{training_job="j",rank="1",instance="b"}', values: 0.3x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="b",kind="recurring"}', values: 12x2}
      - {series: 'stepwatch_stage_delays{training_job="j",instance="a",kind="stray"}', values: 6x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_step_late:ratio', eval_time: 1m}

  - name: the nodes' highest threshold counts, and is lower while the finding holds
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.35 0.5 0.35 0.25}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.35 1.5 1.35 1.25}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.2x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="b",cause="straggler"}', values: 0.4x2}
    promql_expr_test:
      - expr: 'round(training_job_cause:stepwatch_threshold:max{cause="straggler"}, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",cause="straggler"}', value: 0.4}
      - {expr: 'rank:stepwatch_straggler:verdict', eval_time: 0m}
      - expr: 'round(training_job_cause:stepwatch_threshold:now{cause="straggler"}, 0.001)'
        eval_time: 2m
        exp_samples:
          - {labels: '{training_job="j",cause="straggler"}', value: 0.3}
      - expr: 'round(rank:stepwatch_straggler:verdict, 0.001)'
        eval_time: 2m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - {expr: 'rank:stepwatch_straggler:verdict', eval_time: 3m}

  - name: with a node out of view, nothing is judged
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 0.001x2}
      - {series: 'stepwatch_step_model_work_seconds{training_job="j",rank="0",instance="a",stage="0"}', values: 1x2}
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="stage_imbalance"}', values: 0.1x2}
    promql_expr_test:
      - {expr: 'training_job_cause:stepwatch_threshold:max', eval_time: 1m}
      - {expr: 'training_job_cause:stepwatch_threshold:now', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_work_seconds:fast', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_work_seconds:usual', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_work_error_seconds:median', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_model_work_seconds:mean', eval_time: 1m}
      - {expr: 'training_job:stepwatch_step_seconds:median', eval_time: 1m}
      - {expr: 'stage:stepwatch_imbalance:verdict', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_work_seconds:noise', eval_time: 1m}
      - {expr: 'stage:stepwatch_step_work_seconds:clear', eval_time: 1m}

# Which ranks count, and which jobs are judged across nodes.
rule_files: [../rules/verdicts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings]
tests:
  - name: a job with every rank running on two nodes is judged
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_rank_up:running, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 1}
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(training_job:stepwatch_ranks_reporting:count, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - expr: 'round(training_job:stepwatch_world_size:max, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - expr: 'round(training_job:stepwatch_ranks_reporting:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 1}
      - expr: 'round(training_job:stepwatch_ranks_judged:count, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - {expr: 'training_job_cause:stepwatch_finding:count', eval_time: 1m}

  - name: a job with ranks out of view is not
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 4x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_ranks_reporting:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0.5}
      - {expr: 'training_job:stepwatch_ranks_judged:count', eval_time: 1m}

  - name: nor one where a rank runs twice and another is missing
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="c"}', values: 1x2}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_ranks_judged:count', eval_time: 1m}

  - name: a job on one node is left to its daemon
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="a"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="a"}', values: 1.5x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="a"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="a"}', values: 0.001x2}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_ranks_judged:count', eval_time: 1m}
      - {expr: 'rank_cause:stepwatch_finding:merged', eval_time: 1m}

  - name: a job that has ended has no ranks reporting, and then no series
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 0 0 stale}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 1 1 stale}
    promql_expr_test:
      - {expr: 'rank:stepwatch_rank_up:running', eval_time: 1m}
      - expr: 'round(training_job:stepwatch_ranks_reporting:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0}
      - {expr: 'training_job:stepwatch_ranks_reporting:count', eval_time: 2m}
      - {expr: 'training_job:stepwatch_world_size:max', eval_time: 2m}
      - {expr: 'training_job:stepwatch_ranks_reporting:ratio', eval_time: 2m}

  - name: a rank that moved is judged on its new node, and not while both say that it runs
    interval: 1m
    input_series:
      - {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="old"}', values: 1 1 0}
      - {series: 'stepwatch_world_size{training_job="j",instance="old"}', values: 4 4 4}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="old",cause="rank_lost"}', values: _ _ 1}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.5x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="old"}', values: 9x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="old"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="old"}', values: 0.001x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_ranks_reporting:count, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - {expr: 'rank_cause:stepwatch_finding:merged', eval_time: 1m}
      - expr: 'round(rank:stepwatch_straggler_seconds:excess, 0.001)'
        eval_time: 2m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 0.5}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 2m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="straggler"}', value: 1}

  - name: the daemons' findings pass through, and are counted by job
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="input_bound"}', values: 1x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="input_bound"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a",cause="input_bound"}', value: 1}
          - {labels: '{training_job="j",rank="1",instance="b",cause="input_bound"}', value: 1}
      - expr: 'round(training_job_cause:stepwatch_finding:count, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",cause="input_bound"}', value: 2}

  - name: a lost rank has moved only if the job on the other node is the same one
    interval: 15s
    input_series:
      - {series: 'stepwatch_rank_up{training_job="namesake",rank="0",instance="a"}', values: '0x20'}
      - {series: 'stepwatch_finding{training_job="namesake",rank="0",instance="a",cause="rank_lost"}', values: '1x20'}
      - {series: 'stepwatch_world_size{training_job="namesake",instance="a"}', values: '1x20'}
      - {series: 'stepwatch_rank_up{training_job="namesake",rank="0",instance="b"}', values: '1x20'}
      - {series: 'stepwatch_rank_up{training_job="requeued",rank="0",instance="a"}', values: '0x20'}
      - {series: 'stepwatch_finding{training_job="requeued",rank="0",instance="a",cause="rank_lost"}', values: '1x20'}
      - {series: 'stepwatch_job_info{training_job="requeued",instance="a",slurm_job="7"}', values: '1x20'}
      - {series: 'stepwatch_rank_up{training_job="requeued",rank="0",instance="b"}', values: '1x20'}
    promql_expr_test:
      - expr: group by (training_job) (training_job_cause:stepwatch_finding:alerting)
        eval_time: 4m
        exp_samples: [{labels: '{training_job="namesake"}', value: 1}]
      - expr: group by (training_job) (training_job_instance:stepwatch_job:may_move)
        eval_time: 4m
        exp_samples: [{labels: '{training_job="requeued"}', value: 1}]
      - {expr: 'training_job_instance:stepwatch_job:may_move{training_job="namesake"}', eval_time: 4m}

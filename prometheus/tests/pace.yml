# The straggler and communication_bound across nodes. Rank 0 is on node a, rank 1 on b, and so on.
rule_files: [../rules/verdicts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings]
tests:
  - name: the rank that the other waits for is the straggler, once, and the waiting is not communication_bound
    interval: 1m
    input_series:
      - &straggler {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="straggler"}', values: 0.15x9}
      - &communication {series: 'stepwatch_threshold_ratio{training_job="j",instance="a",cause="communication_bound"}', values: 0.3x9}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="straggler"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_step_work_seconds:running, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 1}
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 2}
      - expr: 'round(training_job:stepwatch_step_work_seconds:median, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 1}
      - expr: 'round(rank:stepwatch_step_work_seconds:excess, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 0}
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(rank:stepwatch_straggler_seconds:excess, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="straggler"}', value: 1}

  - name: a slightly slow rank that waits for a much slower one is not named, even by its daemon
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="3",instance="d"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 4x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="2",instance="c"}', values: 1.25x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="2",instance="c"}', values: 0.75x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="2",instance="c"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="3",instance="d"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="3",instance="d"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="3",instance="d"}', values: 0.001x2}
      - {series: 'stepwatch_finding{training_job="j",rank="2",instance="c",cause="straggler"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="3",instance="d",cause="straggler"}', value: 1}

  - name: two ranks that are about as slow are both named
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="3",instance="d"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 4x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.5x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="2",instance="c"}', values: 1.48x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="2",instance="c"}', values: 0.02x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="2",instance="c"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="3",instance="d"}', values: 1.5x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="3",instance="d"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="3",instance="d"}', values: 0.001x2}
    promql_expr_test:
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="2",instance="c",cause="straggler"}', value: 1}
          - {labels: '{training_job="j",rank="3",instance="d",cause="straggler"}', value: 1}

  - name: a small excess is not a straggler
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_straggler_seconds:excess', eval_time: 1m}

  - name: nor is one under 5 ms
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 0.004x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.004x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.0001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 0.008x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.0001x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_straggler_seconds:excess', eval_time: 1m}

  - name: nor one within the noise
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.5x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.5x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.1x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_straggler_seconds:excess', eval_time: 1m}

  - name: nor a node that was scraped later while the whole job slowed down
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.02x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1.5x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.02x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_straggler_seconds:excess', eval_time: 1m}

  - name: in warm-up there is no pace
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_step_work_seconds:running', eval_time: 1m}

  - name: until every rank has a pace, only the daemons' verdicts count
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_finding{training_job="j",rank="2",instance="c",cause="straggler"}', values: 1x2}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_step_work_seconds:median', eval_time: 1m}
      - {expr: 'rank:stepwatch_step_work_seconds:excess', eval_time: 1m}
      - {expr: 'training_job:stepwatch_least_wait:ratio', eval_time: 1m}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="2",instance="c",cause="straggler"}', value: 1}

  - name: a job is communication_bound when even the rank that waits least waits long
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.9x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.8x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_least_wait:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0.4}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a",cause="communication_bound"}', value: 1}
          - {labels: '{training_job="j",rank="1",instance="b",cause="communication_bound"}', value: 1}

  - name: but a straggler comes first
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 3x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 3x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
    promql_expr_test:
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="straggler"}', value: 1}

  - name: a job whose ranks take turns to be late is not communication_bound
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.1x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_least_wait:ratio, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0.05}
      - {expr: 'rank_cause:stepwatch_finding:merged', eval_time: 1m}

  - name: nor when the wait is under 5 ms
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 0.002x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.004x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 0.004x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 0.002x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.004x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0.004x2}
    promql_expr_test:
      - {expr: 'rank_cause:stepwatch_finding:merged', eval_time: 1m}

  - name: the ranks of a pipeline that do not say their stages are not compared
    interval: 1m
    input_series:
      - *straggler
      - *communication
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="0",instance="a"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_step_work_seconds{training_job="j",rank="1",instance="b"}', values: 2x2}
      - {series: 'stepwatch_step_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_step_work_error_seconds{training_job="j",rank="1",instance="b"}', values: 0.001x2}
      - {series: 'stepwatch_step_least_wait_seconds{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_pipeline_stages{training_job="j",instance="a"}', values: 2x2}
    promql_expr_test:
      - {expr: 'rank_cause:stepwatch_finding:merged', eval_time: 1m}
      - {expr: 'training_job:stepwatch_least_wait:ratio', eval_time: 1m}

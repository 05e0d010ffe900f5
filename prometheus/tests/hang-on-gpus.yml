# The hung rank across nodes, where hosts run ahead of their GPUs. Rank 0 is on node a, rank 1 on b, and so on.
rule_files: [../rules/verdicts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings]
tests:
  - name: the GPU that is behind is named, though its host has issued more
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="0",instance="a",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 28x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="1",instance="b",group="all"}', values: 9x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - {expr: 'rank:stepwatch_rank_silent:running', eval_time: 1m}

  - name: and also when every GPU waits
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="0",instance="a",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 28x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="1",instance="b",group="all"}', values: 9x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}

  - name: GPUs that wait in the same collective name nobody, whatever their hosts have issued
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="0",instance="a",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 28x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="1",instance="b",group="all"}', values: 10x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: a rank that speaks and does not wait comes before a silent one
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 28x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="1",instance="b",group="all"}', values: 9x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(rank:stepwatch_rank_silent:running, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 1}
      - expr: 'round(rank:stepwatch_rank_waiting:heard, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 0}
      - expr: 'round(rank_group:stepwatch_collectives_arrived:stalled, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",group="all"}', value: 9}

  - name: the silent one is named when all the others wait
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="0",instance="a",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="1",instance="b",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="2",instance="c",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="2",instance="c"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="2",instance="c",group="all"}', values: 28x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="2",instance="c"}', value: 1}

  - name: but not while a rank is out of view
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_collectives_reached{training_job="j",rank="0",instance="a",group="all"}', values: 10x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 3x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nor on silence alone
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 9x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 3x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nor when all are silent
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 9x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="forward"}', values: 400x2}
      - {series: 'stepwatch_rank_silent{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 3x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}
      - {expr: 'rank:stepwatch_rank_waiting:heard', eval_time: 1m}
      - {expr: 'rank_group:stepwatch_collectives_arrived:stalled', eval_time: 1m}

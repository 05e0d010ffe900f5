# The hung rank across nodes. Rank 0 is on node a, rank 1 on b, and so on.
rule_files: [../rules/verdicts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings]
tests:
  - name: the rank that did not reach the collective is named, once
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 7x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="hang"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_stalled_seconds:min, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 400}
      - expr: 'round(rank_group:stepwatch_collectives_issued:stalled, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a",group="all"}', value: 8}
          - {labels: '{training_job="j",rank="1",instance="b",group="all"}', value: 7}
      - expr: 'round(rank:stepwatch_collectives_behind:max, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}
      - expr: 'round(rank_cause:stepwatch_finding:merged, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b",cause="hang"}', value: 1}

  - name: with NCCL no host may be waiting; a rank held up by a peer in another group is not named, even by its daemon
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="3",instance="d"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 4x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="tp0"}', values: 9x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="dp0"}', values: 5x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="tp0"}', values: 9x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="dp1"}', values: 5x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="2",instance="c",phase="backward"}', values: 420x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="2",instance="c"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="2",instance="c",group="tp1"}', values: 8x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="2",instance="c",group="dp0"}', values: 4x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="3",instance="d",phase="backward"}', values: 430x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="3",instance="d"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="3",instance="d",group="tp1"}', values: 7x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="3",instance="d",group="dp1"}', values: 4x2}
      - {series: 'stepwatch_finding{training_job="j",rank="2",instance="c",cause="hang"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="3",instance="d"}', value: 1}

  - name: counts that differ because the nodes were scraped at different moments name nobody
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 900x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 700x2}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_stalled_seconds:min', eval_time: 1m}
      - {expr: 'rank_group:stepwatch_collectives_issued:stalled', eval_time: 1m}
      - {expr: 'rank:stepwatch_collectives_behind:max', eval_time: 1m}
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nobody is named while a rank is still within the longer limit of a checkpoint
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="tp"}', values: 7x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="tp"}', values: 8x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="dp"}', values: 4x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="2",instance="c",phase="backward"}', values: 420x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="2",instance="c"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="2",instance="c",group="dp"}', values: 5x2}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_stalled_seconds:min', eval_time: 1m}
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nor while a rank is out of view
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 7x2}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_stalled_seconds:min, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j"}', value: 400}
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nor when every rank waits in the same collective
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 8x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: nor when no rank waits and none is behind
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 8x2}
    promql_expr_test:
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

  - name: a frozen process is named by its daemon
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 7x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 8x2}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="hang"}', values: 1x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}

  - name: in a pipeline, a rank that is behind because it waits to receive is not named
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 3x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 0x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="dp"}', values: 4x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="2",instance="c",phase="backward"}', values: 420x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="2",instance="c"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="2",instance="c",group="dp"}', values: 5x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 1}

  - name: when all wait, the rank that left out a collective is named
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 7x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 9x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="0",instance="a"}', value: 1}

  - name: the counts that a rank left on its old node are ignored
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="backward"}', values: 410x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 7x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="old"}', values: 0x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="old",phase="backward"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="old"}', values: 0x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="old",group="all"}', values: 2x2}
    promql_expr_test:
      - expr: 'round(rank:stepwatch_hung:verdict, 0.001)'
        eval_time: 1m
        exp_samples:
          - {labels: '{training_job="j",rank="1",instance="b"}', value: 1}

  - name: a rank that is behind in another operation may be the innocent side of a deadlock
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="a",phase="other"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="0",instance="a"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="0",instance="a",group="all"}', values: 8x2}
      - {series: 'stepwatch_rank_last_collective_info{training_job="j",rank="0",instance="a",group="all",op="barrier"}', values: 1x2}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b",phase="other"}', values: 400x2}
      - {series: 'stepwatch_rank_waiting{training_job="j",rank="1",instance="b"}', values: 1x2}
      - {series: 'stepwatch_rank_collectives_issued{training_job="j",rank="1",instance="b",group="all"}', values: 12x2}
      - {series: 'stepwatch_rank_last_collective_info{training_job="j",rank="1",instance="b",group="all",op="all_reduce"}', values: 1x2}
      - {series: 'stepwatch_world_size{training_job="j",instance="a"}', values: 2x2}
    promql_expr_test:
      - expr: 'count(rank:stepwatch_collectives_behind:max > 0)'
        eval_time: 1m
        exp_samples:
          - {labels: '{}', value: 1}
      - {expr: 'rank:stepwatch_hung:verdict', eval_time: 1m}

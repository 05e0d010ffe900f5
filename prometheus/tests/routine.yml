# Cancelling, eviction and suspension page nobody. The faults that look like them do.
rule_files: [../rules/verdicts.yml, ../rules/job-alerts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings, stepwatch-job-alerts,
  stepwatch-job-alerts-2]
tests:
  - name: a rank that loses a terminated peer raises nothing, also once that peer is gone from view
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_terminated_seconds{training_job="j",rank="0",instance="a"}', values: 2+60x1 stale}
      - {series: 'stepwatch_rank_peer_error_seconds{training_job="j",rank="1",instance="b"}', values: 1+60x9}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="rank_lost"}', values: 1x9}
    promql_expr_test:
      - {expr: 'ALERTS', eval_time: 1m}
      - {expr: 'ALERTS', eval_time: 8m}
      - expr: 'count by (rank) (rank:stepwatch_followed_a_signal:verdict)'
        eval_time: 8m
        exp_samples: [{labels: '{rank="1"}', value: 1}]

  - name: a failure pages if it came before the signal, long after it, or of the rank's own error
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_terminated_seconds{training_job="before",rank="0",instance="a"}', values: 1+60x9}
      - {series: 'stepwatch_rank_peer_error_seconds{training_job="before",rank="1",instance="b"}', values: 3+60x9}
      - {series: 'stepwatch_finding{training_job="before",rank="1",instance="b",cause="rank_lost"}', values: 1x9}
      - {series: 'stepwatch_rank_terminated_seconds{training_job="after",rank="0",instance="a"}', values: 99+60x9}
      - {series: 'stepwatch_rank_peer_error_seconds{training_job="after",rank="1",instance="b"}', values: 1+60x9}
      - {series: 'stepwatch_finding{training_job="after",rank="1",instance="b",cause="rank_lost"}', values: 1x9}
      - {series: 'stepwatch_rank_terminated_seconds{training_job="own",rank="0",instance="a"}', values: 1+60x9}
      - {series: 'stepwatch_finding{training_job="own",rank="1",instance="b",cause="rank_lost"}', values: 1x9}
    promql_expr_test:
      - {expr: 'rank:stepwatch_followed_a_signal:verdict', eval_time: 3m}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 3m
        exp_samples: [{labels: '{alertname="StepwatchRankLost"}', value: 3}]

  - name: ranks that wait for an evicted one have not stalled, until it runs again
    interval: 1m
    input_series:
      - {series: 'stepwatch_world_size{training_job="j",instance="b"}', values: 2x12}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="a"}', values: 0x12}
      - {series: 'stepwatch_rank_terminated_seconds{training_job="j",rank="0",instance="a"}', values: 0+60x12}
      - {series: 'stepwatch_rank_up{training_job="j",rank="1",instance="b"}', values: 1x12}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="1",instance="b"}', values: 300+60x12}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="stall"}', values: 1x5 stale}
      - {series: 'stepwatch_rank_up{training_job="j",rank="0",instance="c"}', values: _x6 1x6}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="j",rank="0",instance="c"}', values: _x6 300+60x6}
    promql_expr_test:
      - {expr: 'ALERTS', eval_time: 5m}
      - expr: 'sum(training_job:stepwatch_ranks_terminated:count)'
        eval_time: 5m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: 'training_job:stepwatch_ranks_terminated:count', eval_time: 11m}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 11m
        exp_samples: [{labels: '{alertname="StepwatchJobStalled"}', value: 1}]

  - name: a suspended job raises nothing, and a single stopped rank is a hang
    interval: 1m
    input_series:
      - {series: 'stepwatch_rank_up{training_job="all",rank="0",instance="a"}', values: 1x9}
      - {series: 'stepwatch_rank_up{training_job="all",rank="1",instance="b"}', values: 1x9}
      - {series: 'stepwatch_rank_suspended{training_job="all",rank="0",instance="a"}', values: 1x9}
      - {series: 'stepwatch_rank_suspended{training_job="all",rank="1",instance="b"}', values: 1x9}
      - {series: 'stepwatch_rank_up{training_job="one",rank="0",instance="a"}', values: 1x9}
      - {series: 'stepwatch_rank_up{training_job="one",rank="1",instance="b"}', values: 1x9}
      - {series: 'stepwatch_rank_stalled_seconds{training_job="one",rank="0",instance="a"}', values: 300+60x9}
      - {series: 'stepwatch_rank_suspended{training_job="one",rank="1",instance="b"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname, training_job, rank) (ALERTS)'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="StepwatchHang",training_job="one",rank="1"}', value: 1}]

  - name: a crash is the only alert for the hang that it causes on another node
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="rank_lost"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="hang"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS)'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="StepwatchRankLost"}', value: 1}]

# What routes a job's alerts, and one alert for one fault.
rule_files: [../rules/verdicts.yml, ../rules/job-alerts.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings, stepwatch-job-alerts,
  stepwatch-job-alerts-2]
tests:
  - name: alerts carry their owner, and not the namespace of the daemon
    interval: 1m
    input_series:
      - {series: 'stepwatch_job_info{training_job="train-1",instance="a",namespace="stepwatch",slurm_job="1",user="ada",account="vision"}', values: 1x9}
      - {series: 'stepwatch_job_info{training_job="train-1",instance="b",namespace="stepwatch",slurm_job="1",user="ada",account="vision"}', values: 1x9}
      - {series: 'stepwatch_job_info{training_job="speech/train",instance="a",namespace="stepwatch",job_namespace="speech",workload="train"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="train-1",rank="1",instance="b",cause="straggler"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="speech/train",rank="0",instance="a",cause="rank_lost"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="speech/train",rank="1",instance="a",cause="rank_lost"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="old",rank="0",instance="c",cause="hang"}', values: 1x9}
    promql_expr_test:
      - expr: 'ALERTS{alertstate="firing"}'
        eval_time: 8m
        exp_samples:
          - labels: 'ALERTS{alertname="StepwatchStraggler",alertstate="firing",severity="warning",cause="straggler",training_job="train-1",rank="1",instance="b",slurm_job="1",user="ada",account="vision"}'
            value: 1
          - labels: 'ALERTS{alertname="StepwatchRankLost",alertstate="firing",severity="critical",cause="rank_lost",training_job="speech/train",namespace="speech",workload="train"}'
            value: 1
          - labels: 'ALERTS{alertname="StepwatchHang",alertstate="firing",severity="critical",cause="hang",training_job="old",rank="0",instance="c"}'
            value: 1
      - {expr: 'count(training_job:stepwatch_owner:info)', eval_time: 8m, exp_samples: [{labels: '{}', value: 3}]}
      - {expr: 'training_job:stepwatch_owner:info', eval_time: 30m}

  - name: a GPU's fault is the only alert for the hang and the deaths that follow it
    interval: 1m
    input_series:
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="gpu_fault"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="j",rank="0",instance="a",cause="hang"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="j",rank="1",instance="b",cause="stall"}', values: 1x9}
      - {series: 'stepwatch_finding{training_job="j",rank="2",instance="c",cause="rank_lost"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS)'
        eval_time: 8m
        exp_samples: [{labels: '{alertname="StepwatchGpuFault"}', value: 1}]
      - expr: 'count by (cause) (training_job_cause:stepwatch_finding:alerting)'
        eval_time: 8m
        exp_samples: [{labels: '{cause="gpu_fault"}', value: 1}]
      - {expr: 'training_job_cause:stepwatch_finding:alerting', eval_time: 30m}

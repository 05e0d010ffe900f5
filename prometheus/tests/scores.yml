# Job-wide figures, and idle GPUs.
rule_files: [../rules/scores.yml]
group_eval_order: [stepwatch-scores, stepwatch-gpus]
tests:
  - name: scores sum over nodes, and a rank that lacks a term stays out of that ratio
    interval: 1m
    input_series:
      - {series: 'stepwatch_model_flop_total{training_job="j",rank="0",instance="a"}', values: 0+2400x10}
      - {series: 'stepwatch_model_flop_total{training_job="j",rank="1",instance="b"}', values: 0+1200x10}
      - {series: 'stepwatch_model_flop_total{training_job="j",rank="2",instance="c"}', values: 0+9000x10}
      - {series: 'stepwatch_peak_flop_total{training_job="j",rank="0",instance="a"}', values: 0+6000x10}
      - {series: 'stepwatch_peak_flop_total{training_job="j",rank="1",instance="b"}', values: 0+6000x10}
      - {series: 'stepwatch_productive_seconds_total{training_job="j",rank="0",instance="a"}', values: 0+45x10}
      - {series: 'stepwatch_productive_seconds_total{training_job="j",rank="1",instance="b"}', values: 0+30x10}
      - {series: 'stepwatch_wall_seconds_total{training_job="j",rank="0",instance="a"}', values: 0+60x10}
      - {series: 'stepwatch_wall_seconds_total{training_job="j",rank="1",instance="b"}', values: 0+60x10}
      - {series: 'stepwatch_wall_seconds_total{training_job="j",rank="2",instance="c"}', values: 0+60x10}
      - {series: 'stepwatch_lost_seconds_total{training_job="j",rank="0",instance="a",cause="input"}', values: 0+15x10}
      - {series: 'stepwatch_lost_seconds_total{training_job="j",rank="1",instance="b",cause="input"}', values: 0+15x10}
      - {series: 'stepwatch_lost_seconds_total{training_job="j",rank="1",instance="b",cause="gc"}', values: 0+15x10}
      - {series: 'stepwatch_tokens_total{training_job="j",rank="0",instance="a"}', values: 0+600x10}
      - {series: 'stepwatch_tokens_total{training_job="j",rank="1",instance="b"}', values: 0+600x10}
      - {series: 'stepwatch_tokens_total{training_job="j",rank="2",instance="c"}', values: 0+1200x10}
      - {series: 'stepwatch_rank_energy_joules_total{training_job="j",rank="0",instance="a"}', values: 0+24000x10}
      - {series: 'stepwatch_rank_energy_joules_total{training_job="j",rank="1",instance="b"}', values: 0+18000x10}
      - {series: 'stepwatch_step_duration_seconds_sum{training_job="j",instance="a"}', values: 0+60x10}
      - {series: 'stepwatch_step_duration_seconds_count{training_job="j",instance="a"}', values: 0+30x10}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_model_flop:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 60}
      - expr: 'round(training_job:stepwatch_peak_flop:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 200}
      - expr: 'round(training_job:stepwatch_mfu:ratio_rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0.3}
      - expr: 'round(training_job:stepwatch_productive_seconds:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 1.25}
      - expr: 'round(training_job:stepwatch_wall_seconds:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - expr: 'round(training_job:stepwatch_goodput:ratio_rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 0.625}
      - expr: 'round(training_job:stepwatch_tokens:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 40}
      - expr: 'round(training_job:stepwatch_joules_per_token:ratio_rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 35}
      - expr: 'round(training_job:stepwatch_step_duration_seconds:mean5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 2}
      - expr: 'round(training_job_cause:stepwatch_lost_seconds:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j",cause="input"}', value: 0.5}
          - {labels: '{training_job="j",cause="gc"}', value: 0.25}

  - name: ranks that share tokens count them once
    interval: 1m
    input_series:
      - {series: 'stepwatch_tokens_total{training_job="j",rank="0",instance="a"}', values: 0+600x10}
      - {series: 'stepwatch_samples_total{training_job="j",rank="0",instance="a"}', values: 0+60x10}
      - {series: 'stepwatch_rank_energy_joules_total{training_job="j",rank="0",instance="a"}', values: 0+6000x10}
      - {series: 'stepwatch_tokens_total{training_job="j",rank="1",instance="a"}', values: 0+600x10}
      - {series: 'stepwatch_samples_total{training_job="j",rank="1",instance="a"}', values: 0+60x10}
      - {series: 'stepwatch_rank_energy_joules_total{training_job="j",rank="1",instance="a"}', values: 0+6000x10}
      - {series: 'stepwatch_ranks_per_token{training_job="j",instance="a"}', values: 2x10}
      - {series: 'stepwatch_ranks_per_sample{training_job="j",instance="a"}', values: 2x10}
    promql_expr_test:
      - expr: 'round(training_job:stepwatch_tokens:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 10}
      - expr: 'round(training_job:stepwatch_samples:rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 1}
      - expr: 'round(training_job:stepwatch_joules_per_token:ratio_rate5m, 0.001)'
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="j"}', value: 20}

  - name: the shared tokens of a node that has gone are left out, and not counted once for each rank
    interval: 1m
    input_series:
      - {series: 'stepwatch_tokens_total{training_job="j",rank="0",instance="a"}', values: 0+600x9 stale}
      - {series: 'stepwatch_ranks_per_token{training_job="j",instance="a"}', values: 2x9 stale}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_tokens:rate5m', eval_time: 10m}

  - name: a job that has ended has no ratios, and no figures once it is forgotten
    interval: 1m
    input_series:
      - {series: 'stepwatch_model_flop_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_peak_flop_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_productive_seconds_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_wall_seconds_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_tokens_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_rank_energy_joules_total{training_job="j",rank="0",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_lost_seconds_total{training_job="j",rank="0",instance="a",cause="gc"}', values: 7x10 stale}
      - {series: 'stepwatch_step_duration_seconds_sum{training_job="j",instance="a"}', values: 7x10 stale}
      - {series: 'stepwatch_step_duration_seconds_count{training_job="j",instance="a"}', values: 7x10 stale}
    promql_expr_test:
      - {expr: 'training_job:stepwatch_model_flop:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_peak_flop:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_mfu:ratio_rate5m', eval_time: 10m}
      - {expr: 'training_job:stepwatch_productive_seconds:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_wall_seconds:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_goodput:ratio_rate5m', eval_time: 10m}
      - {expr: 'training_job:stepwatch_tokens:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_samples:rate5m', eval_time: 20m}
      - {expr: 'training_job:stepwatch_joules_per_token:ratio_rate5m', eval_time: 10m}
      - {expr: 'training_job:stepwatch_step_duration_seconds:mean5m', eval_time: 10m}
      - {expr: 'training_job_cause:stepwatch_lost_seconds:rate5m', eval_time: 20m}

  - name: a GPU is held but idle when it had memory in use and no work for 15 minutes
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_memory_used_bytes{instance="a",gpu="idle"}', values: 2e9x20}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="idle"}', values: 0x20}
      - {series: 'stepwatch_gpu_memory_used_bytes{instance="a",gpu="busy"}', values: 2e9x20}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="busy"}', values: 0x10 0.9 0x8}
      - {series: 'stepwatch_gpu_memory_used_bytes{instance="a",gpu="free"}', values: 0x20}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="free"}', values: 0x20}
      - {series: 'stepwatch_gpu_memory_used_bytes{instance="a",gpu="just-taken"}', values: 0x15 2e9x4}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="just-taken"}', values: 0x20}
    promql_expr_test:
      - {expr: 'gpu:stepwatch_gpu_held_idle:bool15m', eval_time: 10m}
      - {expr: 'instance:stepwatch_gpus_held_idle:count15m', eval_time: 10m}
      - expr: 'round(gpu:stepwatch_gpu_held_idle:bool15m, 0.001)'
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="a",gpu="idle"}', value: 1}
          - {labels: '{instance="a",gpu="busy"}', value: 0}
          - {labels: '{instance="a",gpu="free"}', value: 0}
          - {labels: '{instance="a",gpu="just-taken"}', value: 0}
      - expr: 'round(instance:stepwatch_gpus_held_idle:count15m, 0.001)'
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}

# Every figure here can be worked out by hand.
rule_files: [../rules/verdicts.yml, ../rules/teams.yml]
group_eval_order: [stepwatch-verdicts, stepwatch-verdicts-on-waits, stepwatch-findings, stepwatch-teams]
tests:
  - name: an account trains on one GPU for an hour; a user's allocation and a pod never start a process
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="0",slurm_job="1",user="ada",account="vision"}', values: 1x60}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="1",slurm_job="1",user="ada",account="vision"}', values: 1x60}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="2",slurm_job="2",user="bo"}', values: 1x30 stale}
      - {series: 'stepwatch_gpu_holder_info{instance="b",gpu="3",holder_namespace="lab",holder_pod="p",holder_container="c"}', values: 1x60}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="0"}', values: 0.75x60}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="1"}', values: 0x60}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="2"}', values: 0x60}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="free"}', values: 0x60}
      - {series: 'stepwatch_job_info{training_job="t-1",instance="a",slurm_job="1",user="ada",account="vision"}', values: 1x60}
      - {series: 'stepwatch_rank_info{training_job="t-1",rank="0",instance="a",gpu="0"}', values: 1x60}
      - {series: 'stepwatch_rank_up{training_job="t-1",rank="0",instance="a"}', values: 1x60}
      - {series: 'stepwatch_wall_seconds_total{training_job="t-1",rank="0",instance="a"}', values: 600+60x60}
      - {series: 'stepwatch_productive_seconds_total{training_job="t-1",rank="0",instance="a"}', values: 300+30x60}
    promql_expr_test:
      - expr: sum_over_time(team:stepwatch_gpus_held:sum[59m30s]) / 60
        eval_time: 60m
        exp_samples:
          - {labels: '{team="vision"}', value: 2}
          - {labels: '{team="bo"}', value: 0.5}
          - {labels: '{team="lab"}', value: 1}
      # The pod's GPU gives no utilization, as under MIG.
      - expr: sum_over_time(team:stepwatch_gpus_busy:sum[59m30s]) / 60
        eval_time: 60m
        exp_samples: [{labels: '{team="vision"}', value: 0.75}, {labels: '{team="bo"}', value: 0}]
      - expr: sum_over_time(team:stepwatch_gpus_reporting:sum[59m30s]) / 60
        eval_time: 60m
        exp_samples: [{labels: '{team="vision"}', value: 1}]
      - expr: sum_over_time(team:stepwatch_gpus_productive:sum[59m30s]) / 60
        eval_time: 60m
        exp_samples: [{labels: '{team="vision"}', value: 0.5}]

  - name: four pods of two teams share a GPU, and two ranks of one team report
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="g",holder_namespace="x",holder_pod="1",holder_container="main"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="g",holder_namespace="x",holder_pod="1",holder_container="side"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="g",holder_namespace="y",holder_pod="2"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="g",holder_namespace="y",holder_pod="3"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="g",holder_namespace="y",holder_pod="4"}', values: 1x3}
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="g"}', values: 0.5x3}
      - {series: 'stepwatch_job_info{training_job="x/t",instance="a",job_namespace="x"}', values: 1x3}
      - {series: 'stepwatch_rank_info{training_job="x/t",rank="0",instance="a",gpu="g"}', values: 1x3}
      - {series: 'stepwatch_rank_info{training_job="x/t",rank="1",instance="a",gpu="g"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="x/t",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="x/t",rank="1",instance="a"}', values: 1x3}
      - {series: 'stepwatch_wall_seconds_total{training_job="x/t",rank="0",instance="a"}', values: 0+60x3}
      - {series: 'stepwatch_wall_seconds_total{training_job="x/t",rank="1",instance="a"}', values: 0+60x3}
      - {series: 'stepwatch_productive_seconds_total{training_job="x/t",rank="0",instance="a"}', values: 0+60x3}
      - {series: 'stepwatch_productive_seconds_total{training_job="x/t",rank="1",instance="a"}', values: 0+30x3}
    promql_expr_test:
      - expr: count by (team) (rank_gpu_team:stepwatch_rank:info)
        eval_time: 3m
        exp_samples: [{labels: '{team="x"}', value: 2}]
      - expr: sum by (team) (gpu_team:stepwatch_gpu_holders:count)
        eval_time: 3m
        exp_samples: [{labels: '{team="x"}', value: 1}, {labels: '{team="y"}', value: 3}]
      - expr: sum(gpu_team:stepwatch_gpu_held:ratio)
        eval_time: 3m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: sum(gpu_team:stepwatch_goodput:ratio_rate2m)
        eval_time: 3m
        exp_samples: [{labels: '{}', value: 0.75}]
      - expr: team:stepwatch_gpus_busy:sum + 0
        eval_time: 3m
        exp_samples: [{labels: '{team="x"}', value: 0.125}, {labels: '{team="y"}', value: 0.375}]
      - expr: team:stepwatch_gpus_productive:sum + 0
        eval_time: 3m
        exp_samples: [{labels: '{team="x"}', value: 0.1875}]

  - name: the node's word on a holder beats the trainer's, which counts where the node has none
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="0",slurm_job="1",user="ada",account="true"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="1",slurm_job="1"}', values: 1x3}
      - {series: 'stepwatch_gpu_holder_info{instance="a",gpu="2",slurm_job="7"}', values: 1x3}
      - {series: 'stepwatch_job_info{training_job="t-1",instance="a",slurm_job="1",user="ada",account="claimed"}', values: 1x3}
      - {series: 'stepwatch_rank_info{training_job="t-1",rank="0",instance="a",gpu="0"}', values: 1x3}
      - {series: 'stepwatch_rank_info{training_job="t-1",rank="1",instance="a",gpu="1"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="t-1",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="t-1",rank="1",instance="a"}', values: 1x3}
      - {series: 'stepwatch_wall_seconds_total{training_job="t-1",rank="0",instance="a"}', values: 0+60x3}
      - {series: 'stepwatch_productive_seconds_total{training_job="t-1",rank="0",instance="a"}', values: 0+15x3}
      - {series: 'stepwatch_rank_info{training_job="unscheduled",rank="0",instance="b",gpu="3"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="unscheduled",rank="0",instance="b"}', values: 1x3}
    promql_expr_test:
      - expr: team:stepwatch_gpus_held:sum + 0
        eval_time: 3m
        exp_samples:
          - {labels: '{team="true"}', value: 1}
          - {labels: '{team="claimed"}', value: 1}
          - {labels: '{}', value: 2}
      - expr: team:stepwatch_gpus_productive:sum + 0
        eval_time: 3m
        exp_samples: [{labels: '{team="true"}', value: 0.25}]

  - name: a rank that has ended, or has no GPU, holds none
    interval: 1m
    input_series:
      - {series: 'stepwatch_gpu_utilization_ratio{instance="a",gpu="g"}', values: 0x3}
      - {series: 'stepwatch_job_info{training_job="ended",instance="a",user="ada"}', values: 1x3}
      - {series: 'stepwatch_rank_info{training_job="ended",rank="0",instance="a",gpu="g"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="ended",rank="0",instance="a"}', values: 0x3}
      - {series: 'stepwatch_rank_info{training_job="cpu",rank="0",instance="a"}', values: 1x3}
      - {series: 'stepwatch_rank_up{training_job="cpu",rank="0",instance="a"}', values: 1x3}
    promql_expr_test:
      - eval_time: 3m
        expr: >-
          rank_gpu_team:stepwatch_rank:info or gpu_team:stepwatch_gpu_holders:count or gpu_team:stepwatch_gpu_held:ratio
          or gpu_team:stepwatch_goodput:ratio_rate2m or team:stepwatch_gpus_held:sum or team:stepwatch_gpus_busy:sum
          or team:stepwatch_gpus_reporting:sum or team:stepwatch_gpus_productive:sum

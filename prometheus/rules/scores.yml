# Figures for whole jobs. Each ratio divides two summed rates, so that a rank weighs as much as the time it ran.
# A divisor is filtered with `> 0`, which leaves an unknown ratio absent and not NaN.
groups:
  - name: stepwatch-scores
    rules:
      - record: training_job:stepwatch_model_flop:rate5m
        expr: sum by (training_job) (rate(stepwatch_model_flop_total[5m]) and stepwatch_peak_flop_total)

      - record: training_job:stepwatch_peak_flop:rate5m
        expr: sum by (training_job) (rate(stepwatch_peak_flop_total[5m]) and stepwatch_model_flop_total)

      - record: training_job:stepwatch_mfu:ratio_rate5m
        expr: training_job:stepwatch_model_flop:rate5m / (training_job:stepwatch_peak_flop:rate5m > 0)

      - record: training_job:stepwatch_productive_seconds:rate5m
        expr: sum by (training_job) (rate(stepwatch_productive_seconds_total[5m]))

      # A rank that reports no phases has no productive time, and must not count as wasting all of it.
      - record: training_job:stepwatch_wall_seconds:rate5m
        expr: |
          sum by (training_job) (rate(stepwatch_wall_seconds_total[5m]) and stepwatch_productive_seconds_total)

      - record: training_job:stepwatch_goodput:ratio_rate5m
        expr: |
          training_job:stepwatch_productive_seconds:rate5m / (training_job:stepwatch_wall_seconds:rate5m > 0)

      - record: training_job_cause:stepwatch_lost_seconds:rate5m
        expr: sum by (training_job, cause) (rate(stepwatch_lost_seconds_total[5m]))

      # Ranks that hold one copy of the model between them count the same tokens. The second factor stands in for
      # later stages that are fed activations, and count none.
      - record: training_job:stepwatch_tokens:rate5m
        expr: |
          sum by (training_job) (
            sum by (training_job, instance) (rate(stepwatch_tokens_total[5m]))
            / (
              max by (training_job, instance) (stepwatch_ranks_per_token)
              or group by (training_job, instance) (stepwatch_tokens_total)
            )
          )
          * (
            count by (training_job) (
              group by (training_job, rank) (
                stepwatch_steps_total > 0 and on (training_job, instance) stepwatch_pipeline_stages
              )
            )
            / count by (training_job) (group by (training_job, rank) (stepwatch_tokens_total))
            > 1
            or group by (training_job) (stepwatch_tokens_total)
          )

      - record: training_job:stepwatch_samples:rate5m
        expr: |
          sum by (training_job) (
            sum by (training_job, instance) (rate(stepwatch_samples_total[5m]))
            / (
              max by (training_job, instance) (stepwatch_ranks_per_sample)
              or group by (training_job, instance) (stepwatch_samples_total)
            )
          )
          * (
            count by (training_job) (
              group by (training_job, rank) (
                stepwatch_steps_total > 0 and on (training_job, instance) stepwatch_pipeline_stages
              )
            )
            / count by (training_job) (group by (training_job, rank) (stepwatch_samples_total))
            > 1
            or group by (training_job) (stepwatch_samples_total)
          )

      - record: training_job:stepwatch_joules_per_token:ratio_rate5m
        expr: |
          sum by (training_job) (rate(stepwatch_rank_energy_joules_total[5m]) and stepwatch_tokens_total)
          / (
            sum by (training_job) (
              sum by (training_job, instance) (rate(stepwatch_tokens_total[5m]) and stepwatch_rank_energy_joules_total)
              / (
                max by (training_job, instance) (stepwatch_ranks_per_token)
                or group by (training_job, instance) (stepwatch_tokens_total)
              )
            ) > 0
          )

      - record: training_job:stepwatch_step_duration_seconds:mean5m
        expr: |
          sum by (training_job) (rate(stepwatch_step_duration_seconds_sum[5m]))
          /
          (sum by (training_job) (rate(stepwatch_step_duration_seconds_count[5m])) > 0)

  - name: stepwatch-gpus
    rules:
      # 256 MiB is less than one CUDA context. A GPU that has not been watched for 15 minutes is unknown.
      - record: gpu:stepwatch_gpu_held_idle:bool15m
        expr: |
          max by (instance, gpu) (
            (min_over_time(stepwatch_gpu_memory_used_bytes[15m]) > bool 256 * 2^20)
            * (max_over_time(stepwatch_gpu_utilization_ratio[15m]) < bool 0.05)
            and stepwatch_gpu_utilization_ratio
            and stepwatch_gpu_utilization_ratio offset 15m
          )

      - record: instance:stepwatch_gpus_held_idle:count15m
        expr: sum by (instance) (gpu:stepwatch_gpu_held_idle:bool15m)

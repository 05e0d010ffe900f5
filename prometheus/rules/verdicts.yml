# Verdicts on jobs that span nodes; docs/prometheus.md explains them. No rule compares two nodes' clocks.
# Each rule reads those above it, so they must stay in one group and in this order.
groups:
  - name: stepwatch-verdicts
    rules:
      # Who is there

      # A rank that has moved leaves its last figures on its old node. Joining with this drops them.
      - record: rank:stepwatch_rank_up:running
        expr: max by (training_job, rank, instance) (stepwatch_rank_up == 1)

      - record: training_job:stepwatch_ranks_reporting:count
        expr: sum by (training_job) (max by (training_job, rank) (stepwatch_rank_up))

      - record: training_job:stepwatch_world_size:max
        expr: |
          max by (training_job) (stepwatch_world_size and on (training_job, instance) rank:stepwatch_rank_up:running)
          or max by (training_job) (stepwatch_world_size)

      - record: training_job:stepwatch_ranks_reporting:ratio
        expr: training_job:stepwatch_ranks_reporting:count / training_job:stepwatch_world_size:max

      # The jobs that are judged here: on several nodes, with every rank running exactly once.
      - record: training_job:stepwatch_ranks_judged:count
        expr: |
          count by (training_job) (rank:stepwatch_rank_up:running)
          == training_job:stepwatch_ranks_reporting:count
          == training_job:stepwatch_world_size:max
          and count by (training_job) (count by (training_job, instance) (rank:stepwatch_rank_up:running)) > 1

      # The straggler

      - record: rank:stepwatch_step_work_seconds:running
        expr: max by (training_job, rank, instance) (stepwatch_step_work_seconds) and rank:stepwatch_rank_up:running

      # The lower median: of two ranks, the faster one sets the standard. Absent until every rank has a pace.
      # Stages differ in their work and wait for each other, so a pipeline has no median and no verdict on pace.
      - record: training_job:stepwatch_step_work_seconds:median
        expr: |
          max by (training_job) (
            rank:stepwatch_step_work_seconds:running
            <= on (training_job) group_left ()
            quantile by (training_job) (0.5, rank:stepwatch_step_work_seconds:running) + 1e-9
          )
          and count by (training_job) (rank:stepwatch_step_work_seconds:running)
            == training_job:stepwatch_ranks_judged:count
          unless on (training_job) stepwatch_pipeline_stages

      - record: rank:stepwatch_step_work_seconds:excess
        expr: |
          rank:stepwatch_step_work_seconds:running
          - on (training_job) group_left () training_job:stepwatch_step_work_seconds:median

      # The excess is large, is near the job's largest, is not noise, and shows up as the others' waiting.
      # Near ties are all named: the ranks of a slow node would otherwise take turns.
      - record: rank:stepwatch_straggler_seconds:excess
        expr: |
          rank:stepwatch_step_work_seconds:excess
          > on (training_job) group_left () clamp_min(0.15 * training_job:stepwatch_step_work_seconds:median, 0.005)
          >= on (training_job) group_left () 0.5 * max by (training_job) (rank:stepwatch_step_work_seconds:excess)
          > 4 * sqrt(
            max by (training_job, rank, instance) (stepwatch_step_work_error_seconds) ^ 2
            + on (training_job) group_left () quantile by (training_job) (
              0.5,
              stepwatch_step_work_error_seconds
              and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess <= 0
            ) ^ 2
          )
          <= 2 * (
            quantile by (training_job) (
              0.5,
              stepwatch_step_wait_seconds
              and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess <= 0
            )
            - on (training_job) group_right () max by (training_job, rank, instance) (stepwatch_step_wait_seconds)
          )

      # Communication: the share of a step that is waiting even when no rank is late

      - record: training_job:stepwatch_least_wait:ratio
        expr: |
          min by (training_job) (
            stepwatch_step_least_wait_seconds
            and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess
          )
          / (
            quantile by (training_job) (
              0.5,
              stepwatch_step_work_seconds + stepwatch_step_wait_seconds
              and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess
            ) > 0
          )

      # The hung rank

      # Counts from different scrapes can be compared only once they have all stopped moving.
      - record: training_job:stepwatch_stalled_seconds:min
        expr: |
          min by (training_job) (
            stepwatch_rank_stalled_seconds and on (training_job, rank, instance) rank:stepwatch_rank_up:running
          )
          unless on (training_job) (
            rank:stepwatch_rank_up:running unless on (training_job, rank, instance) stepwatch_rank_stalled_seconds
          )

      - record: rank_group:stepwatch_collectives_issued:stalled
        expr: |
          max by (training_job, rank, instance, group) (stepwatch_rank_collectives_issued)
          and on (training_job) (
            training_job:stepwatch_stalled_seconds:min and training_job:stepwatch_ranks_judged:count
          )
          and on (training_job, rank, instance) rank:stepwatch_rank_up:running

      # A healthy rank on a GPU may fall silent, and what it last said is stale.
      - record: rank:stepwatch_rank_silent:running
        expr: max by (training_job, rank, instance) (stepwatch_rank_silent) and rank:stepwatch_rank_up:running

      - record: rank:stepwatch_rank_waiting:heard
        expr: |
          max by (training_job, rank, instance) (stepwatch_rank_waiting) and rank:stepwatch_rank_up:running
          unless rank:stepwatch_rank_silent:running

      # Hosts run ahead of their GPUs, so what they have issued counts only in a job where no GPU tells.
      - record: rank_group:stepwatch_collectives_arrived:stalled
        expr: |
          (
            max by (training_job, rank, instance, group) (stepwatch_rank_collectives_reached)
            and rank_group:stepwatch_collectives_issued:stalled
            or on (training_job) rank_group:stepwatch_collectives_issued:stalled
          )
          unless on (training_job, rank, instance) rank:stepwatch_rank_silent:running

      # A rank that is ahead of a peer in some group waits for that peer. For each other rank, how far behind it is.
      - record: rank:stepwatch_collectives_behind:max
        expr: |
          (
            max by (training_job, rank, instance) (
              max by (training_job, group) (rank_group:stepwatch_collectives_arrived:stalled)
              - on (training_job, group) group_right () rank_group:stepwatch_collectives_arrived:stalled
            )
            or 0 * rank:stepwatch_rank_up:running and on (training_job) (
              training_job:stepwatch_stalled_seconds:min and training_job:stepwatch_ranks_judged:count
            )
          )
          unless on (training_job, rank) (
            rank_group:stepwatch_collectives_arrived:stalled
            > on (training_job, group) group_left ()
            min by (training_job, group) (rank_group:stepwatch_collectives_arrived:stalled)
          )

      # The strongest evidence that a job offers wins: behind and not waiting; named by its own daemon; not
      # waiting while a peer waits or is silent; silent while all the others wait; behind.
      - record: rank:stepwatch_hung:verdict
        expr: |
          group by (training_job, rank, instance) (
            (rank:stepwatch_collectives_behind:max > 0 unless rank:stepwatch_rank_waiting:heard == 1)
            or on (training_job) stepwatch_finding{cause="hang"}
            or on (training_job) (
              rank:stepwatch_collectives_behind:max
              and rank:stepwatch_rank_waiting:heard == 0
              and on (training_job) (rank:stepwatch_rank_waiting:heard == 1 or rank:stepwatch_rank_silent:running)
            )
            or on (training_job) (
              rank:stepwatch_rank_silent:running
              and on (training_job) training_job:stepwatch_stalled_seconds:min
              and on (training_job) (
                count by (training_job) (rank:stepwatch_rank_waiting:heard == 1)
                + count by (training_job) (rank:stepwatch_rank_silent:running)
                == training_job:stepwatch_ranks_judged:count
              )
            )
            or on (training_job) (
              rank:stepwatch_collectives_behind:max > 0 unless on (training_job) rank:stepwatch_rank_silent:running
            )
          )

      # Every finding once, whether a daemon or a rule above made it

      - record: rank_cause:stepwatch_finding:merged
        expr: |
          group by (training_job, rank, instance, cause) (
            stepwatch_finding{cause!~"hang|straggler|rank_lost"}
            or stepwatch_finding{cause="rank_lost"} unless on (training_job, rank) rank:stepwatch_rank_up:running
            or label_replace(rank:stepwatch_hung:verdict, "cause", "hang", "", "")
            or label_replace(
              rank:stepwatch_straggler_seconds:excess or on (training_job) stepwatch_finding{cause="straggler"},
              "cause", "straggler", "", ""
            )
            or label_replace(
              rank:stepwatch_rank_up:running
              and on (training_job) training_job:stepwatch_least_wait:ratio > 0.3
              and on (training_job) min by (training_job) (stepwatch_step_least_wait_seconds) > 0.005
              unless on (training_job) rank:stepwatch_straggler_seconds:excess,
              "cause", "communication_bound", "", ""
            )
          )

      - record: training_job_cause:stepwatch_finding:count
        expr: count by (training_job, cause) (rank_cause:stepwatch_finding:merged)

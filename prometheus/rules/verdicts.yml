# Written by `make rules` from prometheus/generator/verdicts.yml.j2. Change that, and not this.
# Verdicts on jobs that span nodes; docs/prometheus.md explains them. No rule compares two nodes' clocks.
# Each rule reads those above it, so keep the order. Mimir takes 20 rules in a group, so there are three, and a
# later one may see an earlier one's figures an interval late.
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

      # The highest threshold of any node.
      - record: training_job_cause:stepwatch_threshold:max
        expr: |
          max by (training_job, cause) (
            stepwatch_threshold_ratio and on (training_job, instance) rank:stepwatch_rank_up:running
          )
          and on (training_job) training_job:stepwatch_ranks_judged:count

      # As in a daemon, a finding that held at the last evaluation has a lower bar, so that it does not flap.
      - record: training_job_cause:stepwatch_threshold:now
        expr: |
          0.75 * training_job_cause:stepwatch_threshold:max and training_job_cause:stepwatch_finding:count
          or training_job_cause:stepwatch_threshold:max

      # The usual rank of each stage. A job with no pipeline is one stage, and has no `stage` label.

      - record: rank:stepwatch_step_work_seconds:running
        expr: |
          max by (training_job, stage, rank, instance) (stepwatch_step_work_seconds)
          and on (training_job, rank, instance) rank:stepwatch_rank_up:running

      # The lower median: of two ranks, the faster one sets the standard. Absent until every rank has a pace,
      # and while a rank of a pipeline has not said its stage.
      - record: training_job:stepwatch_step_work_seconds:median
        expr: |
          max by (training_job, stage) (
            rank:stepwatch_step_work_seconds:running
            <= on (training_job, stage) group_left ()
            quantile by (training_job, stage) (0.5, rank:stepwatch_step_work_seconds:running) + 1e-9
          )
          and on (training_job) count by (training_job) (rank:stepwatch_step_work_seconds:running)
            == training_job:stepwatch_ranks_judged:count
          unless on (training_job) (
            stepwatch_pipeline_stages
            and on (training_job, instance) rank:stepwatch_step_work_seconds:running{stage=""}
          )

      - record: stage:stepwatch_step_work_seconds:fast
        expr: |
          max by (training_job, stage) (
            rank:stepwatch_step_work_seconds:running
            <= on (training_job, stage) group_left ()
            quantile by (training_job, stage) (0.125, rank:stepwatch_step_work_seconds:running) + 1e-9
          )
          and training_job:stepwatch_step_work_seconds:median

      - record: stage:stepwatch_step_work_error_seconds:median
        expr: |
          quantile by (training_job, stage) (
            0.5,
            stepwatch_step_work_error_seconds and on (training_job, rank, instance) (
              rank:stepwatch_step_work_seconds:running
              <= on (training_job, stage) group_left () training_job:stepwatch_step_work_seconds:median
            )
          )

      # Where most ranks are slow, the median is one of them, and the fastest eighth sets the standard.
      - record: stage:stepwatch_step_work_seconds:usual
        expr: |
          stage:stepwatch_step_work_seconds:fast
          and (
            training_job:stepwatch_step_work_seconds:median - stage:stepwatch_step_work_seconds:fast
            > stage:stepwatch_step_work_seconds:fast
              * on (training_job) group_left () training_job_cause:stepwatch_threshold:max{cause="straggler"}
            > 4 * 2 ^ 0.5 * stage:stepwatch_step_work_error_seconds:median
          )
          or training_job:stepwatch_step_work_seconds:median

      # The straggler

      - record: rank:stepwatch_step_work_seconds:excess
        expr: |
          rank:stepwatch_step_work_seconds:running
          - on (training_job, stage) group_left () stage:stepwatch_step_work_seconds:usual

      # What the noise of two ranks can add. Where work is uneven, some rank always draws several long steps.
      - record: stage:stepwatch_step_work_seconds:noise
        expr: |
          4 * 2 ^ 0.5 * stage:stepwatch_step_work_error_seconds:median * on (training_job) group_left () (
            1.5 * group by (training_job) (training_job_cause:stepwatch_finding:count{cause="uneven_work"})
            or group by (training_job) (training_job:stepwatch_ranks_judged:count)
          )

      # A rank this far above the usual one is named even beside a much slower one.
      - record: stage:stepwatch_step_work_seconds:clear
        expr: |
          1e-9 + 2 * (
            clamp_min(
              stage:stepwatch_step_work_seconds:usual
              * on (training_job) group_left () training_job_cause:stepwatch_threshold:max{cause="straggler"},
              0.005
            )
            > stage:stepwatch_step_work_seconds:noise
            or stage:stepwatch_step_work_seconds:noise
          )

      # The excess is large, is clear or near the stage's largest, outlasts the busiest stage, is not noise, and shows
      # up as the others' waiting. Near ties are all named: the ranks of a slow node would otherwise take turns.
      - record: rank:stepwatch_straggler_seconds:excess
        expr: |
          rank:stepwatch_step_work_seconds:excess
          > on (training_job, stage) group_left () clamp_min(
            stage:stepwatch_step_work_seconds:usual
            * on (training_job) group_left () training_job_cause:stepwatch_threshold:now{cause="straggler"},
            0.005
          )
          >= on (training_job, stage) group_left () (
            0.5 * max by (training_job, stage) (rank:stepwatch_step_work_seconds:excess)
            < stage:stepwatch_step_work_seconds:clear
            or stage:stepwatch_step_work_seconds:clear
          )
          > on (training_job, stage) group_left () stage:stepwatch_step_work_seconds:noise
          >= on (training_job, stage) group_left () 4 / 3 * (
            max by (training_job) (stage:stepwatch_step_work_seconds:usual)
            - on (training_job) group_right () stage:stepwatch_step_work_seconds:usual
          )
          > 4 * sqrt(
            max by (training_job, stage, rank, instance) (stepwatch_step_work_error_seconds) ^ 2
            + on (training_job, stage) group_left () stage:stepwatch_step_work_error_seconds:median ^ 2
          )
          <= 2 * (
            quantile by (training_job, stage) (
              0.5,
              stepwatch_step_wait_seconds
              and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess <= 0
            )
            - on (training_job, stage) group_right ()
            max by (training_job, stage, rank, instance) (stepwatch_step_wait_seconds)
          )

      # Some ranks are late again and again, and their peers too seldom for that to be chance. The last test is
      # the logarithm of the chance that delays which strike any rank would all have struck those few. They count as
      # one, as they may share a batch or a node.
      - record: rank:stepwatch_step_late:ratio
        expr: |
          max by (training_job, stage, rank, instance) (stepwatch_step_late_ratio)
          and on (training_job, stage) (
            max by (training_job, stage) (stepwatch_step_late_ratio)
            > on (training_job) group_left () training_job_cause:stepwatch_threshold:now{cause="straggler"}
            and sum by (training_job, stage) (stepwatch_stage_delays{kind="stray"})
              <= 0.25 * sum by (training_job, stage) (stepwatch_stage_delays{kind="recurring"})
            and (
                sum by (training_job, stage) (stepwatch_stage_delays{kind="stray"})
                * ln(sum by (training_job, stage) (stepwatch_stage_delays))
                + (
                  sum by (training_job, stage) (stepwatch_stage_delays{kind="recurring"})
                  - count by (training_job, stage) (stepwatch_step_late_ratio)
                ) * ln(
                  count by (training_job, stage) (stepwatch_step_late_ratio)
                  / count by (training_job, stage) (rank:stepwatch_step_work_seconds:excess)
                )
              ) / count by (training_job, stage) (stepwatch_step_late_ratio)
              < -5.3 # one in 200
          )

      - record: rank:stepwatch_straggler:verdict
        expr: |
          group by (training_job, rank, instance) (
            rank:stepwatch_straggler_seconds:excess
            or on (training_job) rank:stepwatch_step_late:ratio
            or on (training_job) stepwatch_finding{cause="straggler"}
          )

  - name: stepwatch-verdicts-on-waits
    rules:
      # Uneven stages

      - record: training_job:stepwatch_step_seconds:median
        expr: |
          quantile by (training_job) (
            0.5,
            stepwatch_step_work_seconds + stepwatch_step_wait_seconds
            and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess
          ) > 0

      - record: stage:stepwatch_step_model_work_seconds:mean
        expr: |
          avg by (training_job, stage) (
            stepwatch_step_model_work_seconds
            and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess
            unless on (training_job, rank, instance) rank:stepwatch_straggler:verdict
          )

      # Even stages would win enough, that is not noise, and this stage is nearer to the heaviest than to the mean.
      # Its usual rank must be heavy too, as the mean alone could be one rank's doing.
      - record: stage:stepwatch_imbalance:verdict
        expr: |
          group by (training_job, stage) (
            stage:stepwatch_step_model_work_seconds:mean
            > on (training_job) group_left () 0.5 * (
              max by (training_job) (stage:stepwatch_step_model_work_seconds:mean)
              + avg by (training_job) (stage:stepwatch_step_model_work_seconds:mean)
            )
          )
          and stage:stepwatch_step_work_seconds:usual > on (training_job) group_left () (
            avg by (training_job) (stage:stepwatch_step_work_seconds:usual)
            + 0.5 * training_job:stepwatch_step_seconds:median
            * on (training_job) training_job_cause:stepwatch_threshold:now{cause="stage_imbalance"}
          )
          and on (training_job) (
            max by (training_job) (stage:stepwatch_step_model_work_seconds:mean)
            - avg by (training_job) (stage:stepwatch_step_model_work_seconds:mean)
            > clamp_min(
              training_job:stepwatch_step_seconds:median
              * on (training_job) training_job_cause:stepwatch_threshold:now{cause="stage_imbalance"},
              0.005
            )
            > 4 * max by (training_job) (
              stage:stepwatch_step_work_error_seconds:median
              / sqrt(count by (training_job, stage) (rank:stepwatch_step_work_seconds:excess))
            )
          )

      # What the whole job waits for, when no rank is at fault. Its busiest stage sets the pace.

      - record: stage:stepwatch_step_work_seconds:busiest
        expr: |
          topk by (training_job) (1, stage:stepwatch_step_work_seconds:usual)
          unless on (training_job) rank:stepwatch_straggler:verdict

      # Ranks take turns to be slowest: the calmer three quarters swing too. The nodes' main cause gets it all.
      - record: training_job_cause:stepwatch_turns_seconds:mean
        expr: |
          avg by (training_job) (
            stepwatch_stage_turns_seconds and on (training_job, stage) stage:stepwatch_step_work_seconds:busiest
          )
          + on (training_job) group_left (cause) 0 * topk by (training_job) (
            1,
            sum by (training_job, cause) (
              stepwatch_stage_turns_seconds and on (training_job, stage) stage:stepwatch_step_work_seconds:busiest
            )
          )
          and on (training_job) (
            avg by (training_job, stage) (
              (
                stepwatch_step_swing_seconds
                <= on (training_job, stage) group_left ()
                quantile by (training_job, stage) (0.74, stepwatch_step_swing_seconds) + 1e-9
              ) ^ 2
            )
            > 0.1 * avg by (training_job, stage) (stepwatch_step_swing_seconds ^ 2)
            and stage:stepwatch_step_work_seconds:busiest
          )

      # The share of a step that is waiting even when no rank is late.
      - record: training_job:stepwatch_least_wait:ratio
        expr: |
          min by (training_job) (
            stepwatch_step_least_wait_seconds
            and on (training_job, rank, instance) rank:stepwatch_step_work_seconds:excess
          )
          / training_job:stepwatch_step_seconds:median

      # The transfer is no longer than the least wait of any rank.
      - record: training_job_cause:stepwatch_wait_seconds:min
        expr: |
          training_job_cause:stepwatch_turns_seconds:mean{cause="uneven_work"} > 0.02
          or training_job_cause:stepwatch_turns_seconds:mean{cause!="uneven_work"}
          or label_replace(
            min by (training_job) (
              stepwatch_stage_bubble_seconds and on (training_job, stage) stage:stepwatch_step_work_seconds:busiest
            )
            unless on (training_job) stage:stepwatch_imbalance:verdict,
            "cause", "pipeline_bubble", "", ""
          )
          or label_replace(
            min by (training_job) (
              stepwatch_stage_transfer_seconds and on (training_job, stage) stage:stepwatch_step_work_seconds:busiest
              or training_job:stepwatch_least_wait:ratio * training_job:stepwatch_step_seconds:median
            )
            and training_job:stepwatch_least_wait:ratio
            and on (training_job) stage:stepwatch_step_work_seconds:busiest,
            "cause", "communication_bound", "", ""
          )

      # A loader or a collector that stalls in turn has the lower of its own threshold and that of uneven work.
      - record: training_job_cause:stepwatch_waiting:verdict
        expr: |
          group by (training_job, cause) (
            (training_job_cause:stepwatch_wait_seconds:min > 0.005)
            / on (training_job) group_left () training_job:stepwatch_step_seconds:median
            > (
              training_job_cause:stepwatch_threshold:now{cause="uneven_work"}
              < on (training_job) group_right ()
              training_job_cause:stepwatch_threshold:now{cause=~"input_bound|gc_pauses"}
              or training_job_cause:stepwatch_threshold:now
            )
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

      # The strongest evidence that a job offers wins: stopped while a peer runs and has stalled; behind and not
      # waiting; named by its own daemon; not waiting while a peer waits or is silent; silent while all the others
      # wait; behind, unless the ranks are in different operations, when it may be the innocent side of a deadlock.
      - record: rank:stepwatch_hung:verdict
        expr: |
          group by (training_job, rank, instance) (
            (
              stepwatch_rank_suspended
              and on (training_job) (stepwatch_rank_stalled_seconds unless on (training_job, rank) stepwatch_rank_silent)
            )
            or on (training_job) (rank:stepwatch_collectives_behind:max > 0 unless rank:stepwatch_rank_waiting:heard == 1)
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
              rank:stepwatch_collectives_behind:max > 0
              unless on (training_job) rank:stepwatch_rank_silent:running
              unless on (training_job) count by (training_job, group) (
                group by (training_job, group, op) (stepwatch_rank_last_collective_info)
              ) > 1
            )
          )

  - name: stepwatch-findings
    rules:
      # Routine ends

      # A signal has ended part of the job, so the rest may stand still until its own signal comes.
      - record: training_job:stepwatch_ranks_terminated:count
        expr: |
          count by (training_job) (
            stepwatch_rank_terminated_seconds unless on (training_job, rank) rank:stepwatch_rank_up:running
          )
          unless training_job:stepwatch_ranks_reporting:ratio >= 1

      # It lost its peer within 30 s after a signal ended one on another node. Both moments are by Prometheus's clock,
      # and half a second covers the scrapes. The verdict stands when that peer is forgotten or starts again.
      - record: rank:stepwatch_followed_a_signal:verdict
        expr: |
          group by (training_job, rank, instance) (
            timestamp(stepwatch_rank_peer_error_seconds) - stepwatch_rank_peer_error_seconds
            >= on (training_job) group_left ()
            min by (training_job) (timestamp(stepwatch_rank_terminated_seconds) - stepwatch_rank_terminated_seconds) - 0.5
            <= on (training_job) group_left ()
            max by (training_job) (timestamp(stepwatch_rank_terminated_seconds) - stepwatch_rank_terminated_seconds) + 30
            or stepwatch_rank_peer_error_seconds and on (training_job, rank, instance) rank:stepwatch_followed_a_signal:verdict
          )

      # Every finding once, whether a daemon or a rule above made it

      - record: rank_cause:stepwatch_slow:verdict
        expr: |
          label_replace(rank:stepwatch_straggler:verdict, "cause", "straggler", "", "")
          or label_replace(
            group by (training_job, rank, instance) (
              rank:stepwatch_step_work_seconds:excess and on (training_job, stage) stage:stepwatch_imbalance:verdict
            ),
            "cause", "stage_imbalance", "", ""
          )
          or rank:stepwatch_rank_up:running
            * on (training_job) group_left (cause) training_job_cause:stepwatch_waiting:verdict{cause=~"uneven_work|input_bound|gc_pauses"}
          or rank:stepwatch_rank_up:running
            * on (training_job) group_left (cause) training_job_cause:stepwatch_waiting:verdict{cause="pipeline_bubble"}
          or rank:stepwatch_rank_up:running
            * on (training_job) group_left (cause) training_job_cause:stepwatch_waiting:verdict{cause="communication_bound"}

      # A lost rank that runs on another node has moved there only if that is one job: a scheduler has named it, or
      # it spans nodes. Otherwise two scripts merely have one name.
      - record: training_job_instance:stepwatch_job:may_move
        expr: |
          group by (training_job, instance) (
            stepwatch_job_info{slurm_job!=""} or stepwatch_job_info{job_namespace!=""}
            or stepwatch_world_size > on (training_job, instance) group_left ()
              count by (training_job, instance) (stepwatch_rank_up)
          )

      # A node that sees only its own ranks grow slower cannot know that a verdict above says why.
      - record: rank_cause:stepwatch_finding:merged
        expr: |
          group by (training_job, rank, instance, cause) (
            stepwatch_finding{cause!~"hang|straggler|rank_lost|slowdown|untracked_time"}
            or stepwatch_finding{cause="rank_lost"}
              unless (
                stepwatch_finding{cause="rank_lost"} and on (training_job, rank) rank:stepwatch_rank_up:running
                and on (training_job, instance) training_job_instance:stepwatch_job:may_move
              )
              unless on (training_job, rank, instance) rank:stepwatch_followed_a_signal:verdict
            or stepwatch_finding{cause="slowdown"} unless on (training_job, rank, instance)
              rank_cause:stepwatch_slow:verdict{cause!~"pipeline_bubble|communication_bound"}
            or stepwatch_finding{cause="untracked_time"}
              unless on (training_job, rank, instance) rank:stepwatch_straggler:verdict
            or label_replace(rank:stepwatch_hung:verdict, "cause", "hang", "", "")
            or rank_cause:stepwatch_slow:verdict
          )

      - record: training_job_cause:stepwatch_finding:count
        expr: count by (training_job, cause) (rank_cause:stepwatch_finding:merged)

      # What routes a job's alerts. It has no more labels outside a scheduler. No alert is lost for want of an owner.
      - record: training_job:stepwatch_owner:info
        expr: |
          topk by (training_job) (
            1,
            group by (training_job, slurm_job, user, account, namespace, workload) (
              label_replace(stepwatch_job_info, "namespace", "$1", "job_namespace", "(.*)")
            )
          )
          or on (training_job) group by (training_job) (
            training_job_cause:stepwatch_finding:count or rank:stepwatch_rank_up:running or stepwatch_mfu_implausible == 1
          )

      # One fault gives one alert. Where the reason for a stop is known, its consequences are left out.
      - record: training_job_cause:stepwatch_finding:alerting
        expr: |
          (
            training_job_cause:stepwatch_finding:count unless (
              training_job_cause:stepwatch_finding:count{cause=~"hang|stall"}
              and on (training_job) training_job:stepwatch_ranks_terminated:count
              or training_job_cause:stepwatch_finding:count{cause="rank_lost"}
              and on (training_job) training_job_cause:stepwatch_finding:count{cause=~"out_of_memory|gpu_fault"}
              or training_job_cause:stepwatch_finding:count{cause="hang"}
              and on (training_job) training_job_cause:stepwatch_finding:count{cause=~"gpu_fault|rank_lost"}
              or training_job_cause:stepwatch_finding:count{cause="stall"}
              and on (training_job) training_job_cause:stepwatch_finding:count{cause=~"out_of_memory|gpu_fault|rank_lost|hang"}
              or training_job_cause:stepwatch_finding:count{cause="slowdown"}
              and on (training_job) training_job_cause:stepwatch_finding:count{cause=~"straggler"}
              or training_job_cause:stepwatch_finding:count{cause="below_expected"}
              and on (training_job) training_job_cause:stepwatch_finding:count{cause=~"straggler|uneven_work|throttled|input_bound|host_bound|cpu_starved|gc_pauses|untracked_time|slowdown"}
            )
          )
          * on (training_job) group_left (slurm_job, user, account, namespace, workload) training_job:stepwatch_owner:info

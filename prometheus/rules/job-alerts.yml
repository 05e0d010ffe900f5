# Written by `make rules` from prometheus/generator/job-alerts.yml.j2. Change that, and not this.
# One alert for each job and cause, however many ranks and nodes it touches. docs/runbook.md has an entry for each.
groups:
  - name: stepwatch-job-alerts
    rules:
      - alert: StepwatchJobStalled
        expr: |
          training_job:stepwatch_stalled_seconds:min
          * on (training_job) group_left (slurm_job, user, account, namespace, workload) training_job:stepwatch_owner:info
          unless on (training_job) training_job_cause:stepwatch_finding:count{cause=~"hang|rank_lost|gpu_fault"}
          unless on (training_job) training_job:stepwatch_ranks_terminated:count
        for: 2m
        labels: {severity: critical, cause: hang}
        annotations:
          summary: >-
            hang in job {{ $labels.training_job }}: every rank in view has stood still for {{ $value |
            humanizeDuration }}, and none can be blamed
          description: >-
            This compares the ranks of all nodes, and names any that no longer answers. Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchjobstalled
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchjobstalled'

      - alert: StepwatchOutOfMemory
        expr: training_job_cause:stepwatch_finding:alerting{cause="out_of_memory"}
        labels: {severity: critical}
        annotations:
          summary: &ranks >-
            {{ $labels.cause }} in job {{ $labels.training_job }} on {{ $value }} of its ranks:
            {{- $ranks := printf "rank_cause:stepwatch_finding:merged{training_job=%q,cause=%q}"
            $labels.training_job $labels.cause | query | sortByLabel "rank" }}
            {{- range $i, $r := $ranks }}{{ if lt $i 4 }}{{ if $i }},{{ end }} rank {{ $r.Labels.rank }}
            ({{ $r.Labels.instance }}){{ else if eq $i 4 }} and more{{ end }}{{ end }}
          description: >-
            An allocation failed. Run stepwatch plan with the job's settings to see what would fit.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchoutofmemory
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchoutofmemory'

      - alert: StepwatchGpuFault
        expr: training_job_cause:stepwatch_finding:alerting{cause="gpu_fault"}
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The rank's GPU reports a hardware fault, for which the node has its own alert. Restart the job from a
            checkpoint on other nodes.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchgpufault
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchgpufault'

      - alert: StepwatchRankLost
        expr: training_job_cause:stepwatch_finding:alerting{cause="rank_lost"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: *ranks
          description: >-
            A process ended without finishing, and has not come back. Find the first failure in the launcher's log.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchranklost
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchranklost'

      - alert: StepwatchHang
        # Of several ranks at fault, one is named. Reading ALERTS keeps it the same one, so the page does not repeat.
        expr: |
          topk by (training_job) (
            1,
            2 * rank_cause:stepwatch_finding:merged{cause="hang"}
            and on (training_job, rank) ALERTS{alertname="StepwatchHang"}
            or rank_cause:stepwatch_finding:merged{cause="hang"}
          )
          * on (training_job, cause) group_left (slurm_job, user, account, namespace, workload)
          training_job_cause:stepwatch_finding:alerting ^ 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            hang in job {{ $labels.training_job }}: rank {{ $labels.rank }} ({{ $labels.instance }}) has stopped {{-
            range printf "topk(1, stepwatch_rank_stalled_seconds{training_job=%q,rank=%q,instance=%q})"
            $labels.training_job $labels.rank $labels.instance | query }} {{- with .Labels.phase }} in {{ . }}{{ end }}
            for {{ .Value | humanizeDuration }}{{ end }}
          description: >-
            The other ranks wait for it. The status has the line where it stands.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchhang
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchhang'

      - alert: StepwatchStall
        expr: training_job_cause:stepwatch_finding:alerting{cause="stall"}
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The job has just stopped. The status has the line where the rank stands.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchstall
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchstall'

      - alert: StepwatchNoGpu
        expr: training_job_cause:stepwatch_finding:alerting{cause="no_gpu"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The job has a GPU, but trains on the CPU. The status says why.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchnogpu
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchnogpu'

      - alert: StepwatchNotLearning
        expr: training_job_cause:stepwatch_finding:alerting{cause="not_learning"}
        for: 1m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The job runs, but its loss is NaN or infinite, its updates are skipped, or its learning rate is 0. Stop it,
            and resume from an earlier checkpoint.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchnotlearning
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchnotlearning'

      - alert: StepwatchRanksDiverge
        expr: training_job_cause:stepwatch_finding:alerting{cause="ranks_diverge"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The ranks exchange no gradients, so each trains its own model. Stop the job, and check its use of DDP.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchranksdiverge
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchranksdiverge'

      - alert: StepwatchDuplicateData
        expr: training_job_cause:stepwatch_finding:alerting{cause="duplicate_data"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Ranks train on the same batches. Shard the data by rank.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchduplicatedata
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchduplicatedata'

      - alert: StepwatchWrongGpu
        expr: training_job_cause:stepwatch_finding:alerting{cause="wrong_gpu"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Ranks share a GPU, or hold memory on each other's. Call torch.cuda.set_device(LOCAL_RANK) first.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchwronggpu
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchwronggpu'

      - alert: StepwatchHostMemory
        expr: training_job_cause:stepwatch_finding:alerting{cause="host_memory"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Host memory or /dev/shm keeps filling {{- range printf
            "min(stepwatch_host_memory_time_left_seconds{training_job=%q})" $labels.training_job | query }} and runs out
            in {{ .Value | humanizeDuration }}{{ end }}. Save a checkpoint, then look for what the script or its loader
            keeps.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchhostmemory
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchhostmemory'

      - alert: StepwatchMemoryLeak
        expr: training_job_cause:stepwatch_finding:alerting{cause="memory_leak"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Tensor memory keeps growing {{- range printf "min(stepwatch_memory_time_left_seconds{training_job=%q})"
            $labels.training_job | query }} and runs out in {{ .Value | humanizeDuration }}{{ end }}. Save a checkpoint,
            then look for tensors that are kept from step to step.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchmemoryleak
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchmemoryleak'

      - alert: StepwatchOomRisk
        expr: training_job_cause:stepwatch_finding:alerting{cause="oom_risk"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The GPU's memory is nearly full. Lower the micro-batch size, or turn on activation checkpointing.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchoomrisk
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchoomrisk'

      - alert: StepwatchCpuStarved
        expr: training_job_cause:stepwatch_finding:alerting{cause="cpu_starved"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Ranks wait for a core, or their cgroup throttles them. Check the CPU limit, the binding and what else runs
            on the node.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchcpustarved
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchcpustarved'

      - alert: StepwatchStraggler
        # Of several ranks at fault, one is named. Reading ALERTS keeps it the same one, so the page does not repeat.
        expr: |
          topk by (training_job) (
            1,
            2 * rank_cause:stepwatch_finding:merged{cause="straggler"}
            and on (training_job, rank) ALERTS{alertname="StepwatchStraggler"}
            or rank_cause:stepwatch_finding:merged{cause="straggler"}
          )
          * on (training_job, cause) group_left (slurm_job, user, account, namespace, workload)
          training_job_cause:stepwatch_finding:alerting ^ 0
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            straggler in job {{ $labels.training_job }}: the others wait for rank {{ $labels.rank }} ({{
            $labels.instance }}) {{- range printf "rank:stepwatch_straggler_seconds:excess{training_job=%q,rank=%q}"
            $labels.training_job $labels.rank | query }}, {{ .Value | humanizeDuration }} a step{{ end }}
          description: >-
            See which of its phases is longer than its peers'.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchstraggler
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchstraggler'

      - alert: StepwatchStageImbalance
        expr: training_job_cause:stepwatch_finding:alerting{cause="stage_imbalance"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            One pipeline stage has more work than the others. Move layers off it.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchstageimbalance
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchstageimbalance'

      - alert: StepwatchUnevenWork
        expr: training_job_cause:stepwatch_finding:alerting{cause="uneven_work"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            A different rank is slowest in each step. Group or pack sequences by length.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchunevenwork
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchunevenwork'

  - name: stepwatch-job-alerts-2 # Mimir takes 20 rules in a group
    rules:
      - alert: StepwatchPipelineBubble
        expr: training_job_cause:stepwatch_finding:alerting{cause="pipeline_bubble"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The pipeline's stages wait for each other. Use more micro-batches a step, or fewer stages.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchpipelinebubble
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchpipelinebubble'

      - alert: StepwatchThrottled
        expr: training_job_cause:stepwatch_finding:alerting{cause="throttled"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The GPU's clocks are lowered and the job is slower for it. Check its cooling and its power limit.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchthrottled
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchthrottled'

      - alert: StepwatchInputBound
        expr: training_job_cause:stepwatch_finding:alerting{cause="input_bound"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Steps wait for data. Give the loader more workers, or move the data to faster storage.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchinputbound
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchinputbound'

      - alert: StepwatchRecompiling
        expr: training_job_cause:stepwatch_finding:alerting{cause="recompiling"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            torch.compile keeps compiling. The status gives the guard that fails.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchrecompiling
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchrecompiling'

      - alert: StepwatchRedundantSync
        expr: training_job_cause:stepwatch_finding:alerting{cause="redundant_sync"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Gradients are reduced for each micro-batch. Put forward and backward under no_sync() for all but the last.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchredundantsync
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchredundantsync'

      - alert: StepwatchCommunicationBound
        expr: training_job_cause:stepwatch_finding:alerting{cause="communication_bound"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Every rank waits for collectives, and none is late. Check the bus bandwidth, then accumulate more gradients
            a step or shard over fewer nodes.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchcommunicationbound
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchcommunicationbound'

      - alert: StepwatchOptimizerBound
        expr: training_job_cause:stepwatch_finding:alerting{cause="optimizer_bound"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The optimizer takes much of each step. Turn off CPU offload if the job fits without it, or use a fused
            optimizer.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchoptimizerbound
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchoptimizerbound'

      - alert: StepwatchHostBound
        expr: training_job_cause:stepwatch_finding:alerting{cause="host_bound"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The GPU is idle inside compute. The status says whether a sync or slow launches cause it, and where.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchhostbound
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchhostbound'

      - alert: StepwatchCheckpointBound
        expr: training_job_cause:stepwatch_finding:alerting{cause="checkpoint_bound"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Saving takes much of the job's time. Save less often, or asynchronously.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchcheckpointbound
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchcheckpointbound'

      - alert: StepwatchGcPauses
        expr: training_job_cause:stepwatch_finding:alerting{cause="gc_pauses"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Python's garbage collector stops the steps. Call gc.freeze() after set-up, or collect at the same step on
            every rank.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchgcpauses
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchgcpauses'

      - alert: StepwatchUntrackedTime
        expr: training_job_cause:stepwatch_finding:alerting{cause="untracked_time"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Much of each step is the script's own code, outside the model. The status names the function.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchuntrackedtime
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchuntrackedtime'

      - alert: StepwatchSlowdown
        expr: training_job_cause:stepwatch_finding:alerting{cause="slowdown"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            Steps take longer than they did. Find the phase that grew, and what changed at that time.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchslowdown
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchslowdown'

      - alert: StepwatchBelowExpected
        expr: training_job_cause:stepwatch_finding:alerting{cause="below_expected"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The status has the evidence, and what to try next.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchbelowexpected
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchbelowexpected'

      - alert: StepwatchFragmentation
        expr: training_job_cause:stepwatch_finding:alerting{cause="fragmentation"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The allocator holds memory that it cannot use. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchfragmentation
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchfragmentation'

      - alert: StepwatchMemoryOverPrediction
        expr: training_job_cause:stepwatch_finding:alerting{cause="memory_over_prediction"}
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: *ranks
          description: >-
            The job uses more memory than its settings explain. Compare them with the assumptions that stepwatch plan
            prints.
            Run: stepwatch status --prometheus {{ $externalURL }} --job '{{ reReplaceAll "'" "'\\''" $labels.training_job }}'
          runbook: docs/runbook.md#stepwatchmemoryoverprediction
          runbook_url: '{{ $externalURL }}/user/runbook.md#stepwatchmemoryoverprediction'

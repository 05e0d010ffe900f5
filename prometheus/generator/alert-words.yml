# What each cause's alert says. It may use Prometheus's templates. A cause that is not here gets a plain description.
# One with a summary of its own names a single rank.
out_of_memory:
  description: >-
    An allocation failed. Run stepwatch plan with the job's settings to see what would fit.
gpu_fault:
  description: >-
    The rank's GPU reports a hardware fault, for which the node has its own alert. Restart the job from a
    checkpoint on other nodes.
rank_lost:
  description: >-
    A process ended without finishing, and has not come back. Find the first failure in the launcher's log.
hang:
  summary: >-
    hang in job {{ $labels.training_job }}: rank {{ $labels.rank }} ({{ $labels.instance }}) has stopped
    {{- range printf "topk(1, stepwatch_rank_stalled_seconds{training_job=%q,rank=%q,instance=%q})"
    $labels.training_job $labels.rank $labels.instance | query }}
    {{- with .Labels.phase }} in {{ . }}{{ end }} for {{ .Value | humanizeDuration }}{{ end }}
  description: >-
    The other ranks wait for it. The status has the line where it stands.
stall:
  description: >-
    The job has just stopped. The status has the line where the rank stands.
not_learning:
  description: >-
    The job runs, but its loss is NaN or infinite, its updates are skipped, or its learning rate is 0.
    Stop it, and resume from an earlier checkpoint.
no_gpu:
  description: >-
    The job has a GPU, but trains on the CPU. The status says why.
wrong_gpu:
  description: >-
    Ranks share a GPU, or hold memory on each other's. Call torch.cuda.set_device(LOCAL_RANK) first.
ranks_diverge:
  description: >-
    The ranks exchange no gradients, so each trains its own model. Stop the job, and check its use of DDP.
duplicate_data:
  description: >-
    Ranks train on the same batches. Shard the data by rank.
recompiling:
  description: >-
    torch.compile keeps compiling. The status gives the guard that fails.
redundant_sync:
  description: >-
    Gradients are reduced for each micro-batch. Put forward and backward under no_sync() for all but the last.
host_memory:
  description: >-
    Host memory or /dev/shm keeps filling
    {{- range printf "min(stepwatch_host_memory_time_left_seconds{training_job=%q})" $labels.training_job | query }}
    and runs out in {{ .Value | humanizeDuration }}{{ end }}. Save a checkpoint, then look for what the script
    or its loader keeps.
memory_leak:
  description: >-
    Tensor memory keeps growing
    {{- range printf "min(stepwatch_memory_time_left_seconds{training_job=%q})" $labels.training_job | query }}
    and runs out in {{ .Value | humanizeDuration }}{{ end }}. Save a checkpoint, then look for tensors that are
    kept from step to step.
oom_risk:
  description: >-
    The GPU's memory is nearly full. Lower the micro-batch size, or turn on activation checkpointing.
cpu_starved:
  description: >-
    Ranks wait for a core, or their cgroup throttles them. Check the CPU limit, the binding and what else runs
    on the node.
straggler:
  summary: >-
    straggler in job {{ $labels.training_job }}: the others wait for rank {{ $labels.rank }}
    ({{ $labels.instance }})
    {{- range printf "rank:stepwatch_straggler_seconds:excess{training_job=%q,rank=%q}"
    $labels.training_job $labels.rank | query }}, {{ .Value | humanizeDuration }} a step{{ end }}
  description: >-
    See which of its phases is longer than its peers'.
stage_imbalance:
  description: >-
    One pipeline stage has more work than the others. Move layers off it.
uneven_work:
  description: >-
    A different rank is slowest in each step. Group or pack sequences by length.
pipeline_bubble:
  description: >-
    The pipeline's stages wait for each other. Use more micro-batches a step, or fewer stages.
throttled:
  description: >-
    The GPU's clocks are lowered and the job is slower for it. Check its cooling and its power limit.
input_bound:
  description: >-
    Steps wait for data. Give the loader more workers, or move the data to faster storage.
communication_bound:
  description: >-
    Every rank waits for collectives, and none is late. Check the bus bandwidth, then accumulate more
    gradients a step or shard over fewer nodes.
host_bound:
  description: >-
    The GPU is idle inside compute. The status says whether a sync or slow launches cause it, and where.
optimizer_bound:
  description: >-
    The optimizer takes much of each step. Turn off CPU offload if the job fits without it, or use a fused
    optimizer.
checkpoint_bound:
  description: >-
    Saving takes much of the job's time. Save less often, or asynchronously.
gc_pauses:
  description: >-
    Python's garbage collector stops the steps. Call gc.freeze() after set-up, or collect at the same step
    on every rank.
untracked_time:
  description: >-
    Much of each step is the script's own code, outside the model. The status names the function.
slowdown:
  description: >-
    Steps take longer than they did. Find the phase that grew, and what changed at that time.
fragmentation:
  description: >-
    The allocator holds memory that it cannot use. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
memory_over_prediction:
  description: >-
    The job uses more memory than its settings explain. Compare them with the assumptions that stepwatch
    plan prints.

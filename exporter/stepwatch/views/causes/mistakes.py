"""The words of findings about everyday mistakes in a script: its devices, its replicas, and needless work."""

from stepwatch.views.words import WHY_CPU, Words, counted, few_ranks, number, size

_TO_USE_THE_GPU = {
    "unused": 'Move the model and each batch to the GPU with .to("cuda").',
    "unreachable": "Make torch.cuda.is_available() true. Check that nvidia-smi works where the job runs, "
    "that the driver is new enough for this PyTorch, and that CUDA_VISIBLE_DEVICES names a card.",
    "cpu_build": "Install a CUDA build of PyTorch.",
}
_FASTER_PRODUCTS = {
    "tf32": 'Switch on TF32 with torch.set_float32_matmul_precision("high"). bf16 autocast is faster still.',
    "bf16": 'Run forward under bf16 autocast: torch.autocast("cuda", torch.bfloat16). TF32 wins little here.',
    "fp16": "Run forward under fp16 autocast, with a GradScaler. This card has no TF32 or bf16.",
}
_OWN_DEVICE = "Call torch.cuda.set_device(LOCAL_RANK) before anything else uses CUDA."


def no_gpu(why: str) -> Words:
    return f"The job uses no GPU, only the CPU: {WHY_CPU[why]}.", _TO_USE_THE_GPU[why]


def memory_on_other_gpu(held_bytes: float, owner: int) -> Words:
    return (
        f"It holds {size(held_bytes)} on the GPU of rank {owner}, which has that much less for training.",
        f'{_OWN_DEVICE} Give torch.load a map_location, and look for a fixed "cuda:0".',
    )


def shared_gpu(ranks: list[int], free: int) -> Words:
    return (
        f"One GPU is shared by {few_ranks(ranks)}, while the job leaves {counted(free, 'GPU')} unused.",
        f"{_OWN_DEVICE} Put the model on that device.",
    )


def recompiling(times: int, steps: int, share: float, guard: str | None, is_at_limit: bool) -> Words:
    evidence = f"Recompiling takes {share:.0%} of the time, in {times:,} of {steps:,} steps."
    if is_at_limit:
        evidence += " It has hit recompile_limit, so new cases run uncompiled."
    if guard is None:
        return evidence, "Find the guard that fails with TORCH_LOGS=recompiles."
    if "size mismatch" in guard or ".size()" in guard or "stride mismatch" in guard:
        return (
            f"{evidence} An input's shape fails a guard: {guard}.",
            "Mark the changing dimension dynamic, or pad batches to a few bucket sizes. "
            "Use torch._dynamo.mark_dynamic, or compile with dynamic=True.",
        )
    return (
        f"{evidence} This guard fails: {guard}.",
        "Keep what that guard checks constant, or pass it as a tensor. TORCH_LOGS=recompiles lists them all.",
    )


def redundant_sync(times: int, gain: float, is_ddp: bool) -> Words:
    return (
        f"Gradients are all-reduced {times} times a step, where once would do. "
        f"That costs {gain:.0%} of the time.",
        "Put forward and backward under no_sync() for all but the last micro-batch. "
        "Around backward alone, it does nothing."
        if is_ddp
        else "All-reduce the gradients only after the last micro-batch.",
    )


def ranks_diverge(ranks: int, is_ddp: bool) -> Words:
    return (
        f"The {ranks:,} ranks update their weights with no exchange of gradients or weights, "
        "so each trains a model of its own.",
        "Run each step's last micro-batch outside no_sync()."
        if is_ddp
        else "Wrap the model in DistributedDataParallel, and call the wrapper, not its .module.",
    )


def duplicate_data(ranks: list[int], share: float) -> Words:
    return (
        f"The same batches are trained on by {few_ranks(ranks)}, "
        f"so {share:.0%} of their samples and tokens a second are duplicates.",
        "Shard the data by rank, as DistributedSampler does. Seed any random sampling with the rank.",
    )


def zero_rate(step: int, steps: int) -> Words:
    return (
        f"The learning rate has been 0 for {steps:,} steps, since step {step:,}, so no weight changes.",
        "Fix the learning rate's schedule. Check its total steps, and that scheduler.step() is called.",
    )


def padding(share: float, speed: float | None, is_fixed_length: bool) -> Words:
    real = f" Of {number(speed)} tokens/s, {number(speed * (1 - share))} are real." if speed else ""
    return (
        f"{share:.0%} of the tokens, and so of the MFU, are padding.{real}",
        'Pad each batch only to its longest text (padding="longest").'
        if is_fixed_length
        else "Group texts of like length into batches, or pack them.",
    )


def slow_precision(gpu: str, times: float, cure: str) -> Words:
    return (
        f"Matrix products run in fp32 and do not use the tensor cores, whose peak on the {gpu} "
        f"is {times:.0f} times as high in {cure.replace('tf', 'TF')}.",
        _FASTER_PRODUCTS[cure],
    )


def small_batch(batch: int, times: int, used: float, gain: float, accumulates: bool) -> Words:
    return (
        f"A micro-batch of {batch:,} takes {used:.0%} of the GPU's memory. One of {batch * times:,} should "
        f"fit, and take {gain:.0%} less time a sample.",
        f"Raise the micro-batch from {batch:,} to {batch * times:,}. "
        + ("Lower the accumulation to match." if accumulates else "The learning rate may need tuning again."),
    )

"""The words of findings about a GPU's memory."""

from stepwatch.engine.diagnosis.analysis.memory_use import MemoryUse
from stepwatch.engine.state.rank import OutOfMemory
from stepwatch.engine.state.remedy import Remedy
from stepwatch.model.job import JobSpec
from stepwatch.views.stacks import at, where
from stepwatch.views.words import Words, duration, size
from stepwatch.wire.messages import Frame, Stack

_LEAK_ADVICE = (
    "Stop keeping GPU tensors across steps: store .item() or .detach().cpu(). "
    "Look for a list of outputs, or a sum of losses."
)


def memory_leak(rate: float, step_seconds: float, held: float, left: float | None) -> Words:
    end = "" if left is None else f" At that rate it runs out in {duration(left)}."
    growth = f"{size(rate * step_seconds)} a step, {size(rate * 60)} a minute"
    return f"Memory held between steps grows by {growth}, and is at {size(held)}.{end}", _LEAK_ADVICE


def fragmentation(use: MemoryUse, is_expandable: bool) -> Words:
    of_card = f" of the GPU's {size(use.capacity)}" if use.capacity else ""
    setting = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. " * (not is_expandable)
    return (
        f"The allocator holds {size(use.reserved)}{of_card}, "
        f"but tensors peak at {size(use.peak)}.{_retries(use)}",
        f"{setting}Pad batches to fewer shapes.",
    )


def oom_risk(use: MemoryUse, spec: JobSpec) -> Words:
    free = "at most " * use.is_lower_bound + size(use.free_at_peak)
    room = "" if use.capacity is None else f", which leaves {free} of the GPU's {size(use.capacity)}"
    outside = f" {size(use.outside)} is in use outside its allocator." if use.outside > 2e9 else ""
    advice = _shrink(spec)
    if outside and use.outside > use.peak:
        advice = "End or move the other processes on its GPU, which `nvidia-smi` lists."
    return f"{_peak(use)}{room}.{outside}{_retries(use)}", advice


def memory_over_prediction(use: MemoryUse, predicted: float) -> Words:
    return (
        f"{_peak(use)}, {use.peak / predicted - 1:.0%} over the predicted {size(predicted)}.",
        "Check that sharding, precision and checkpointing are in effect as the job's keys say. "
        "Look for a second model too.",
    )


def too_large(
    failure: OutOfMemory, stack: Stack, spec: JobSpec, predicted: float | None, remedy: Remedy | None
) -> Words:
    evidence = _failed(failure, stack) + (
        "" if predicted is None else f" The predicted peak was {size(predicted)}."
    )
    if remedy is None:
        return evidence, _shrink(spec)
    keys = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in remedy.change.trial.keys.items())
    aim = "saves enough, if the planner is no further off" if remedy.was_expected_to_fit else "fits"
    costs = "; ".join(remedy.change.costs)
    return (
        evidence,
        f"Set {keys}, for a peak of {size(remedy.peak_bytes)}. The cheapest change that {aim} ({costs}).",
    )


def evaluation_grew(failure: OutOfMemory, stack: Stack, growth: float, has_gradients: bool) -> Words:
    advice = "Move each evaluation batch's outputs to the CPU, or reduce them to the metric at once."
    if has_gradients:
        advice = f"Evaluate under torch.no_grad(). {advice}"
    elif _is_in_trainer(stack):
        advice = "Set eval_accumulation_steps=1, or reduce the logits with preprocess_logits_for_metrics."
    why = f"Memory ran out in evaluation, where it grew batch by batch, by {size(growth)}."
    return f"{why} {_failed(failure, stack)}", advice


def evaluation_batch(failure: OutOfMemory, stack: Stack, has_gradients: bool) -> Words:
    advice = "Lower per_device_eval_batch_size." if _is_in_trainer(stack) else "Evaluate in smaller batches."
    return (
        f"Memory ran out in evaluation, with no growth from batch to batch. {_failed(failure, stack)}",
        "Evaluate under torch.no_grad()." if has_gradients else advice,
    )


def leaked(failure: OutOfMemory, stack: Stack, held: float, a_step: float) -> Words:
    why = f"A leak filled the GPU: what tensors hold grew by {size(a_step)} a step, {size(held)} in all."
    return f"{why} {_failed(failure, stack)}", _LEAK_ADVICE


def long_batch(failure: OutOfMemory, stack: Stack, times: float) -> Words:
    why = f"The batch was {times:.1f} times the usual size, and longer than any that had fit."
    advice = "Truncate or drop the longest samples, or limit each batch by its total length."
    return f"{why} {_failed(failure, stack)}", advice


def held_since_loading(failure: OutOfMemory, stack: Stack, held: float, site: Frame | None) -> Words:
    why = f"{size(held)} that is no part of the model's state has been held since it was loaded{at(site)}."
    return (
        f"{why} {_failed(failure, stack)}",
        f"Load the file{at(site)} to the CPU (torch.load's map_location), or `del` it once it is used.",
    )


def _failed(failure: OutOfMemory, stack: Stack) -> str:
    memory = failure.memory
    request = f" of {size(memory.failed_request)}" if memory.failed_request else ""
    held = f" Tensors had peaked at {size(failure.peak_bytes)}." if failure.peak_bytes else ""
    if memory.allocated_at_failure is not None and memory.reserved_at_failure is not None:
        allocated, reserved = size(memory.allocated_at_failure), size(memory.reserved_at_failure)
        held = f" Tensors held {allocated}, of {reserved} reserved."
    ending = ", and the process ended" if failure.was_fatal else ""
    return f"An allocation{request} failed{where(stack)}{ending}.{held}"


def _shrink(spec: JobSpec) -> str:
    """Only what the job has not done yet."""
    ways = ["halve the micro-batch and accumulate twice as many"] * (spec.micro_batch_size != 1)
    ways += ["turn on activation checkpointing"] * (not spec.activation_checkpointing)
    ways += ["shard the model's state"] * (spec.world_size > 1 and spec.sharding == "no_shard")
    first, *others = ways or ["use shorter inputs, or more GPUs"]
    instead = f" Or {', or '.join(others)}." if others else ""
    return f"{first[0].upper()}{first[1:]}.{instead} `stepwatch rehearse` shows whether a change fits."


def _is_in_trainer(stack: Stack) -> bool:
    return any(frame.file.endswith("transformers/trainer.py") for frame in stack)


def _peak(use: MemoryUse) -> str:
    return f"Tensors peak at {size(use.peak)}{' or more' * use.is_lower_bound}"


def _retries(use: MemoryUse) -> str:
    return f" It had to empty its cache {use.retries:.0f} times." if use.retries else ""

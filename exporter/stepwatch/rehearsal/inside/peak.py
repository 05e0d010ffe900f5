"""What was alive at the peak, from the allocator's own trace."""

from __future__ import annotations

import bisect
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwatch.client.sampling.stacks import Frame, Stack, frame_to_wire, stack_to_wire, without_ours
from stepwatch.wire.frames import innermost_caller

MOST_LINES = 12
# The first that matches any frame's "file function" names a block that no weight or optimizer holds.
_BY_ORIGIN = (
    (
        "communication_buffers",
        re.compile(
            r"parallel/distributed\.py (?!forward|_run_ddp)|foreach_reduce|_reduce_grad|"
            r"reduce_ipg|ipg_b|reduce_scatter|param_and_grad_buffer|_setup_for_real"
        ),
    ),
    ("optimizer_state", re.compile(r"deepspeed/.* _create_fp32_partitions")),
    ("gathered_parameters", re.compile(r"(fsdp|deepspeed)/.* \w*(unshard|all_?gather)")),
    ("logits", re.compile(r" \w*(loss|Loss|cross_entropy|log_softmax)\w*$")),
)


@dataclass
class Interval:
    """A stay in one phase."""

    phase: str
    first: int  # how many allocations came before it
    stack: Stack
    peak_bytes: int = 0
    held: dict[int, str] = field(default_factory=dict)  # the component at each address, as it began


class _Block(NamedTuple):
    number: int
    size: int
    frames: list[dict[str, Any]]


def alive_at_peak(
    trace: list[dict[str, Any]], allocations: int, intervals: list[Interval], logits: int | None
) -> dict[str, object]:
    """`allocations` counts all so far, as the trace may have lost its start."""
    # Of equal peaks the last, as only by then has an update shown what each block is for.
    peak = max(reversed(intervals), key=lambda interval: interval.peak_bytes)
    blocks, known = _replay(trace, allocations, intervals, peak)
    starts = [interval.first for interval in intervals]
    components: Counter[str] = Counter()
    lines: Counter[tuple[Frame | None, str]] = Counter()
    for block in blocks:
        stack, place = _stack(block), bisect.bisect_right(starts, block.number) - 1
        phase = intervals[place].phase if place >= 0 else None
        component = known.get(block.number) or _component(block, stack, phase, logits)
        components[component] += block.size
        # A library's line says more than the script's one call of the model.
        line = innermost_caller(
            stack or (intervals[place].stack if place >= 0 else ()), lambda frame: frame[0]
        )
        lines[line, component] += block.size
    # A block is a little larger than what was asked for.
    components["temporaries"] += max(0, peak.peak_bytes - sum(components.values()))
    last = max(blocks, default=None, key=lambda block: block.number)
    return {
        "peak_phase": peak.phase,
        "peak_stack": stack_to_wire((last and last.number >= peak.first and _stack(last)) or peak.stack)
        or [],
        "components": components,
        "lines": [
            {"frame": line and frame_to_wire(line), "component": component, "bytes": size}
            for (line, component), size in lines.most_common(MOST_LINES)
        ],
    }


def _replay(
    trace: list[dict[str, Any]], allocations: int, intervals: list[Interval], peak: Interval
) -> tuple[list[_Block], dict[int, str]]:
    """The blocks at the highest moment of that interval, and the components that are known by block."""
    end = min((each.first for each in intervals if each.first > peak.first), default=allocations)
    known: dict[int, str] = {}
    coming = [interval for interval in reversed(intervals) if interval.held]
    moments = []
    for made, total, alive in _moments(trace, allocations):
        while coming and coming[-1].first <= made:
            known.update({alive[at].number: name for at, name in coming.pop().held.items() if at in alive})
        if peak.first <= made <= end:
            moments.append((total, made))
    highest = max(moments, default=(0, None))[1]
    at_peak = next((alive for made, _, alive in _moments(trace, allocations) if made == highest), {})
    return list(at_peak.values()), known


def _moments(trace: list[dict[str, Any]], allocations: int) -> Iterator[tuple[int, int, dict[int, _Block]]]:
    """After each allocation: how many have been made, the bytes alive, and the blocks by address."""
    made = allocations - sum(entry["action"] == "alloc" for entry in trace)
    alive: dict[int, _Block] = {}
    total = 0
    for entry in trace:
        if entry["action"] == "alloc":
            alive[entry["addr"]] = _Block(made, entry["size"], entry["frames"])
            made, total = made + 1, total + entry["size"]
            yield made, total, alive
        elif entry["action"] == "free_requested" and (block := alive.pop(entry["addr"], None)):
            total -= block.size


def _stack(block: _Block) -> Stack:
    """Without the code that Inductor wrote, which is deleted with the rehearsal's folder."""
    frames = ((frame["filename"], frame["line"], frame["name"]) for frame in reversed(block.frames))
    generated = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    return without_ours(frame for frame in frames if not frame[0].startswith(generated))


def _component(block: _Block, stack: Stack, phase: str | None, logits: int | None) -> str:
    # A loss function may be what calls the model, so only the frames inside the last module's call count.
    inside = max((place for place, frame in enumerate(stack) if frame[2] == "forward"), default=0)
    for component, pattern in _BY_ORIGIN:
        if any(pattern.search(f"{file} {function}") for file, _, function in stack[inside:]):
            return component
    if phase in ("forward", "backward") and logits and block.size in (2 * logits, 4 * logits):
        return "logits"
    is_recomputed = phase == "backward" and any(frame[2] == "forward" for frame in stack)
    return "activations" if phase == "forward" or is_recomputed else "temporaries"

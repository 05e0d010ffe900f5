"""A rehearsal's answer, for a terminal."""

from collections.abc import Iterator

from stepwatch.planning.outcome import Answer, BatchSize, Outcome
from stepwatch.views.plan import breakdown, flags, heading, joined, notes, peak_rows, row
from stepwatch.views.speed import line_rows, step_rows
from stepwatch.views.stacks import place_of
from stepwatch.views.words import counted, size

LINES_SHOWN = 8
_BREAKS = {"evaluation": "evaluation", "checkpoint": "save"}


def answer_as_text(answer: Answer, block: str) -> str:
    plan = answer.plan
    assert plan.prediction.peak
    return joined(
        heading(plan.spec),
        breakdown(plan.prediction.peak, block, len(answer.outcomes)),
        _totals(answer),
        _lines(answer),
        _stages(answer),
        step_rows(answer),
        line_rows(answer),
        notes("Assumptions", plan.assumptions),
        _verdict(answer),
        remedy_rows(answer),
    )


def _totals(answer: Answer) -> Iterator[str]:
    highest, peak = answer.highest, answer.plan.prediction.peak
    assert peak
    retries = f", with the cache emptied {counted(highest.allocator_retries, 'time')}"
    yield row("reserved", size(highest.peak_reserved_bytes) + retries * bool(highest.allocator_retries))
    yield from peak_rows(peak)
    yield row("peak while loading", size(highest.setup_peak_bytes))
    if answer.flop_per_step:
        yield row("FLOP a step", f"{answer.flop_per_step:.4g} on each GPU")
    if moved := [f"{op} {size(count)}" for op, count in answer.collective_bytes.items() if count]:
        yield row("collectives a step", ", ".join(moved))


def _lines(answer: Answer) -> Iterator[str]:
    yield "Alive at the peak, by the line that allocated it"
    for line in answer.highest.lines[:LINES_SHOWN]:
        place = place_of((line.frame,) if line.frame else ())
        yield f"  {size(line.bytes):>10}  {line.component.replace('_', ' '):<22}{place}"


def _stages(answer: Answer) -> Iterator[str]:
    if len(answer.outcomes) > 1:
        yield "Each rank that differs"
        for each in answer.outcomes:
            stage = (each.coordinates or {}).get("pipeline")
            name = f"rank {each.rank}" + ("" if stage is None else f", stage {stage}")
            yield row(
                name,
                f"{size(each.peak_allocated_bytes)} allocated, {size(each.peak_reserved_bytes)} reserved",
            )


def _verdict(answer: Answer) -> Iterator[str]:
    fit = answer.plan.fit
    assert fit
    words = {
        "fits": "fits",
        "tight": "tight: it may run out of memory, unless CUDA and NCCL take less than is allowed for them",
        "does_not_fit": f"does not fit, by {size(answer.short_by_bytes)} or more, with the cache emptied",
        None: "no verdict: it ended before the optimizer's state met a backward pass, so the peak is too low",
    }
    yield f"{fit.target.name} ({size(fit.target.memory_bytes)}): {words[fit.verdict]}"
    steps = counted(answer.highest.steps, "step")
    advice = ""
    if fit.verdict == "tight":
        advice = "Only a few steps on the card itself can settle it"
    elif not fit.verdict:
        advice = "Give the script data for more steps, or raise --steps"
    yield f"  From {steps} on a stand-in GPU." + f" {advice}." * bool(advice)
    yield from (f"  {sentence}." for sentence in _batches(answer.outcomes[0]))
    if missed := [_BREAKS[phase] for phase in answer.not_reached]:
        yield f"  It reached no {' and no '.join(missed)} after step 1. If the job has one, it may need more."


def _batches(first: Outcome) -> Iterator[str]:
    if (found := first.batches) is None:
        yield f"It did not look ahead in the loader, as {first.why_no_batches}. A larger batch may need more"
        return
    looked = f"{found.looked_at:,} batch{'es' * (found.looked_at != 1)}"
    if not found.vary:
        yield f"It looked at {looked}, all of one size: {_batch(found.largest)}"
        return
    # Another tensor than the main input may be what varies.
    usual, largest = (
        _batch(each, found.usual.shape != found.largest.shape) for each in (found.usual, found.largest)
    )
    yield f"It looked at {looked}: a usual one is {usual}, and the largest {largest}"
    if not found.is_peak_of_largest:
        yield "The script ended before it met the largest, which may need more"
    elif not found.is_time_of_usual:
        yield "The peak is the largest's. It ended before a usual step, so the largest is in the time too"
    else:
        yield "The peak is the largest's, and the step time a usual one's. A later batch may be larger still"


def _batch(batch: BatchSize, by_shape: bool = True) -> str:
    if batch.shape and by_shape:
        return " x ".join(f"{each:,}" for each in batch.shape)
    return counted(batch.elements, "element")


def remedy_rows(answer: Answer) -> Iterator[str]:
    if (found := answer.remedies) is None:
        return
    ways = [f"{flags(each.trial.keys)}, by the planner ({'; '.join(each.costs)})" for each in found.changes]
    if found.micro_batch_size:
        ways.insert(0, f"a micro-batch of about {found.micro_batch_size:,}; --vary finds the largest")
    if found.card:
        ways.append(f"a card as large as the {found.card}")
    otherwise = "sharding the weights and the optimizer's state over more GPUs, or activation checkpointing"
    yield from notes("What would fit" if ways else "What to try", ways or [otherwise])

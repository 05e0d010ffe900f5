"""A rehearsal's speed and a search's table, for a terminal."""

from collections.abc import Iterator

from stepwatch.model.speed.estimate import Frame
from stepwatch.planning.outcome import Answer, Try
from stepwatch.planning.speed import Speed
from stepwatch.views import words
from stepwatch.views.jobs import phases_line
from stepwatch.views.plan import row
from stepwatch.views.report.columns import aligned
from stepwatch.views.words import duration, number
from stepwatch.wire.frames import short_path

LINES_SHOWN = 8
_BOUNDS = {
    "arithmetic": "products and attention",
    "memory": "the GPU's memory bandwidth",
    "communication": "waiting for other ranks",
    "host": "the host, for which the GPU waits",
}


def step_rows(answer: Answer) -> Iterator[str]:
    if (speed := answer.speed) is None:
        yield f"No step time: {answer.why_no_speed}."
        return
    step = speed.step
    if step.seconds is None:
        yield f"A step takes at least {duration(step.low_seconds)}. No figure, as these have no cost model:"
        yield from (f"  a kernel launched in {_place(frame)}" for frame in step.unknown)
        return
    yield "A step takes about {} ({} to {})".format(*map(duration, _range(speed)))
    yield row("by phase", phases_line(step.phase_seconds))
    (first, seconds), *others = sorted(step.bounds.items(), key=lambda item: -item[1])
    rest = "".join(
        f", {name} {each / step.seconds:.0%}" for name, each in others if each > step.seconds / 200
    )
    yield row("bound by", f"{_BOUNDS[first]} {seconds / step.seconds:.0%}{rest}")
    rates = words.known(
        ("{} tokens/s", number(speed.rate(speed.tokens))),
        ("{} samples/s", number(speed.rate(speed.samples))),
        ("MFU {}", words.score(speed.mfu)),
    )
    if rates:
        yield row("throughput", rates)
    need = (
        f"{number(speed.rate(speed.own_samples))} samples/s"
        if speed.own_samples
        else "a step's batch in that time"
    )
    yield row("not timed", f"the script's own Python, and the loader, which must give each rank {need}")
    yield from _run_rows(speed)


def _range(speed: Speed) -> tuple[float | None, ...]:
    return speed.step.seconds, speed.step.low_seconds, speed.step.high_seconds


def _run_rows(speed: Speed) -> Iterator[str]:
    step, seconds = speed.step, _range(speed)
    if speed.total_steps:
        spans = (duration(each and speed.total_steps * each) for each in seconds)
        yield row("the whole run", "{} ({} to {}), for {:,.0f} steps".format(*spans, speed.total_steps))
    elif speed.run.tokens:
        yield row("the whole run", "is not known, as the job has no tokens; give --total-steps")
    if speed.cost(step.seconds) is not None:
        gpus = words.counted(speed.gpus, "GPU")
        yield row(
            "its cost", "{} ({} to {}), on {}".format(*(_money(speed.cost(each)) for each in seconds), gpus)
        )


def line_rows(answer: Answer) -> Iterator[str]:
    if answer.speed is None or not (step := answer.speed.step).seconds:
        return
    yield "The GPU's time by line, with its backward"
    for line in (each for each in step.lines[:LINES_SHOWN] if each.seconds > step.seconds / 200):
        yield f"  {duration(line.seconds):>10} {line.seconds / step.seconds:4.0%}  {_place(line.frame)}"
    for sync in step.syncs:
        yield f"Removing the sync at {_place(sync.frame)} would win {duration(sync.seconds)} a step."
    for each in step.unaligned:
        shape = f" of {' x '.join(f'{size:,.0f}' for size in each.sizes)}" if each.sizes else ""
        yield f"An unaligned shape{shape} at {_place(each.frame)} costs {duration(each.seconds)} a step."
    if step.unaligned:
        yield "  Pad such sizes, as of a vocabulary, to a multiple of 64."


def table(tries: list[Try], fastest: Try | None, cheapest: Try | None) -> Iterator[str]:
    heads = (
        "GPU",
        *tries[0].varied,
        "verdict",
        "peak",
        "step",
        "tokens/s",
        "samples/s",
        "MFU",
        "whole run",
        "cost",
        "",
    )
    marks = ((fastest, "fastest"), (cheapest, "cheapest"))
    rows = [(*_cells(each), ", ".join(mark for best, mark in marks if best is each)) for each in tries]
    columns = [column for column in zip(heads, *rows, strict=True) if set(column[1:]) != {words.UNKNOWN}]
    yield from aligned(list(zip(*columns, strict=True)))
    for each in tries:
        if isinstance(each.result, str):
            yield f"{' '.join((each.target.name, *map('='.join, each.varied.items())))}: {each.result}"
    if fastest and not cheapest:
        yield "Give a --price for each --gpu, in their order, to mark the cheapest."


def _cells(each: Try) -> tuple[str, ...]:
    given, speed = (each.target.name, *each.varied.values()), each.speed if each.may_fit else None
    if isinstance(answer := each.result, str):
        return (*given, "failed", *[words.UNKNOWN] * 7)
    memory = (
        (answer.verdict or "no verdict").replace("_", " "),
        words.size(answer.highest.peak_allocated_bytes),
    )
    if speed is None:
        return (*given, *memory, *[words.UNKNOWN] * 6)
    seconds = speed.step.seconds
    return (
        *given,
        *memory,
        duration(seconds) if seconds else f"over {duration(speed.step.low_seconds)}",
        number(speed.rate(speed.tokens)),
        number(speed.rate(speed.samples)),
        words.score(speed.mfu),
        duration(speed.total_steps and seconds and speed.total_steps * seconds),
        _money(speed.cost(seconds)),
    )


def _money(amount: float | None) -> str:
    return words.UNKNOWN if amount is None else f"{amount:,.{0 if amount >= 100 else 2}f}"


def _place(frame: Frame) -> str:
    return f"{short_path(frame[0])}:{frame[1]} in {frame[2]}" if frame else "no line of Python"

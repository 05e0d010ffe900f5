"""Sums a rank's newest steps, which the recorder keeps one by one. They are half of a large replay."""

from collections.abc import Iterable, Iterator
from typing import Any

from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.wire.fields import MEMORY, STEP, Field
from stepwatch.wire.limits import STANDSTILL_SECONDS, WARM_UP_STEPS
from stepwatch.wire.messages import Heartbeat, Message, Step

SUM_SECONDS = 6.0
_PAUSES = frozenset({*BETWEEN_STEPS, "idle", "suspended"})
Timed = tuple[float, Message]


def thinned(messages: Iterable[Timed]) -> Iterator[Timed]:
    """Sums stay exact. The warm-up, and whatever tells of trouble or of a pause, passes as it is."""
    total: Step | None = None
    beat: Timed | None = None
    total_at, steps = 0.0, 0
    for at, message in messages:
        if total and isinstance(message, Heartbeat) and _is_moving(message):
            beat = at, message
            continue
        is_plain = isinstance(message, Step) and steps >= WARM_UP_STEPS and _is_plain(message)
        steps += message.steps if isinstance(message, Step) else 0
        if total and is_plain and isinstance(message, Step) and _can_join(total, message):
            total, total_at = _joined(total, message), at
            continue
        if total:
            yield from _in_order((total_at, total), beat)
            total = beat = None
        if is_plain and isinstance(message, Step):
            total, total_at = message, at
        else:
            yield at, message
    if total:
        yield from _in_order((total_at, total), beat)


def _in_order(step: Timed, beat: Timed | None) -> list[Timed]:
    return [step] if beat is None else [beat, step] if beat[0] < step[0] else [step, beat]


def _is_moving(beat: Heartbeat) -> bool:
    is_still = (beat.still_seconds or 0) > STANDSTILL_SECONDS
    return not (is_still or beat.signal or beat.last or beat.phase in _PAUSES)


def _is_plain(step: Step) -> bool:
    has_failed = step.skipped or step.not_finite or (step.memory and step.memory.out_of_memory)
    is_short = step.steps > 0 and 0 < step.seconds < SUM_SECONDS / 2
    return is_short and not has_failed and _PAUSES.isdisjoint(step.phases or ())


def _can_join(total: Step, step: Step) -> bool:
    return total.seconds < SUM_SECONDS and _shape(total) == _shape(step)


def _shape(step: Step) -> tuple[object, ...]:
    collectives = [(c.op, c.group_size, c.bytes is None, c.seconds is None) for c in step.collectives or ()]
    return (
        (step.phases or {}).keys(),
        collectives,
        step.memory is None,
        step.tokens is None,
        not step.token_pairs,
    )


def _joined(earlier: Step, later: Step) -> Step:
    """Changes `later`, which has the same shape."""
    later.steps, later.seconds = later.steps + earlier.steps, later.seconds + earlier.seconds
    later.efficiency = later.efficiency or earlier.efficiency
    if earlier.phases and later.phases:
        later.phases = {name: seconds + earlier.phases[name] for name, seconds in later.phases.items()}
    for before, each in zip(earlier.collectives or (), later.collectives or (), strict=True):
        each.count += before.count
        each.bytes = each.bytes if each.bytes is None else each.bytes + (before.bytes or 0)
        each.seconds = each.seconds if each.seconds is None else each.seconds + (before.seconds or 0)
    _merge(earlier, later, STEP)
    if earlier.memory:
        _merge(earlier.memory, later.memory, MEMORY)
    return later


def _merge(earlier: Any, later: Any, table: tuple[Field, ...]) -> None:
    for field in table:
        if (before := getattr(earlier, field.name)) is not None:
            if (value := getattr(later, field.name)) is None:
                setattr(later, field.name, before)
            elif field.merge != "latest":
                setattr(later, field.name, before + value if field.merge == "sum" else max(before, value))

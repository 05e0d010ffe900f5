"""The ways to run out of GPU memory."""

import itertools
import statistics
from functools import partial

from stepwatch.engine.diagnosis.analysis.history import Floor, floors_of
from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.diagnosis.facts import RankFacts
from stepwatch.engine.diagnosis.finding import Evidence, Finding, evidence
from stepwatch.engine.state.rank import OutOfMemory
from stepwatch.wire.messages import Stack

BLOCKS = 6
LEAST_RISE = 0.2  # of the mean rise between blocks; a single jump is not a leak
LEAST_LEAK_BYTES = 1e6
LEAK_WITH_NO_CAPACITY = 0.02  # of the memory in use, in a window or in a minute if that is longer
UNUSED_WHEN_CROWDED = 0.4  # of the fragmentation threshold
LEAST_UNUSED_BYTES = 1e9
LEAST_SURPRISE_BYTES = 256e6
OF_THE_HELD = 0.05  # when memory ran out, for growth or a loaded file to be the reason
LONG_BATCH = 1.3  # times the usual
BESIDE_A_LONG_BATCH = 10  # times as much, for a leak


def leak(facts: RankFacts) -> Finding | None:
    use, steady, latest = facts.memory, facts.steady, facts.latest
    if use is None or steady is None or latest is None:
        return None
    lows = [piece.least_memory for piece in steady.slices if piece.least_memory is not None]
    history = facts.history
    if not lows or lows[-1] < history.highest_floor:
        return None  # memory that was given back before is a cycle, such as an epoch's outputs
    if lows[-1] - min(lows + [floor.bytes for floor in history.floors]) < LEAST_LEAK_BYTES:
        return None
    floors = floors_of(steady.slices)
    # A fast leak shows in the newest steps. A slow one shows only over the attempt's newer half.
    spans = floors_of(latest.slices), floors, history.floors[len(history.floors) // 2 :]
    rate = next(filter(None, map(_steady_growth, spans)), None)
    if rate is None:
        return None
    if "memory_leak" not in facts.held and _have_batches_grown(steady):
        return None  # a step's outputs outlive it, and grow with them
    left = None if use.free_at_peak is None else use.free_at_peak / rate
    if left is None:
        growth = rate * max(facts.config.window_seconds, 60)
        if growth < facts.bar("memory_leak", LEAK_WITH_NO_CAPACITY) * use.peak:
            return None
    elif facts.bar("memory_leak", left) > facts.config.thresholds.leak_horizon_seconds:
        return None
    step = sum(piece.seconds for piece in steady.slices) / steady.steps
    figures = evidence("memory_leak", rate=rate, step_seconds=step, held=floors[-1].bytes, left=left)
    level, risen = _last_level(sorted({*history.floors, *floors}))
    return Finding(
        "memory_leak", figures, left, began_at=steady.time_of(level), precision_seconds=risen - level
    )


def _have_batches_grown(steady: Steady) -> bool:
    third = len(steady.slices) // 3 or 1
    old, new = Steady(steady.slices[:third]), Steady(steady.slices[-third:])
    sizes = ((old.count(key) / old.steps, new.count(key) / new.steps) for key in ("tokens", "samples"))
    return any(0 < LONG_BATCH * before < after for before, after in sizes)


def _last_level(floors: list[Floor]) -> tuple[float, float]:
    """Seconds into the attempt: of the last floor that was still near the lowest, and of the next."""
    lowest = min(floor.bytes for floor in floors)
    level = max(at for at, floor in enumerate(floors) if floor.bytes < lowest + LEAST_LEAK_BYTES)
    return floors[level].seconds, floors[min(level + 1, len(floors) - 1)].seconds


def _steady_growth(floors: list[Floor]) -> float | None:
    """Bytes a second, by Theil and Sen's median of slopes, if every block's minimum is above the last."""
    count = len(floors)
    if count < BLOCKS or floors[-1].bytes <= floors[0].bytes:
        return None
    blocks = (floors[count * index // BLOCKS : count * (index + 1) // BLOCKS] for index in range(BLOCKS))
    lows = [min(block, key=lambda floor: floor.bytes) for block in blocks]
    growth = lows[-1].bytes - lows[0].bytes
    least_rise = LEAST_RISE * growth / (BLOCKS - 1)
    if growth < LEAST_LEAK_BYTES or any(
        later.bytes - earlier.bytes < least_rise or later.seconds <= earlier.seconds
        for earlier, later in itertools.pairwise(lows)
    ):
        return None
    pairs = itertools.combinations(lows, 2)
    return statistics.median((b.bytes - a.bytes) / (b.seconds - a.seconds) for a, b in pairs)


def fragmentation(facts: RankFacts) -> Finding | None:
    if (use := facts.memory) is None:
        return None
    if use.reserved is None or use.is_lower_bound or (use.is_cache_from_setup and not use.retries):
        return None
    if not use.is_short_of_room:  # a cache costs nothing while the card has room to spare
        return None
    unused = use.reserved - use.peak
    threshold = facts.config.thresholds.fragmentation * (UNUSED_WHEN_CROWDED if use.is_crowded else 1)
    if unused <= facts.bar("fragmentation", max(threshold * use.reserved, LEAST_UNUSED_BYTES)):
        return None
    return Finding(
        "fragmentation",
        evidence("fragmentation", use=use, is_expandable=bool(facts.rank.setup.expandable_segments)),
    )


def oom_risk(facts: RankFacts) -> Finding | None:
    if (use := facts.memory) is None:
        return None
    free, capacity, is_full = use.free_at_peak, use.capacity, False
    if free is not None and capacity is not None:
        is_full = facts.bar("oom_risk", free) < facts.config.thresholds.free_memory * capacity
    if not is_full and ("fragmentation" in facts.found or not use.is_crowded):
        return None
    return Finding("oom_risk", evidence("oom_risk", use=use, spec=facts.expectation.spec))


def over_prediction(facts: RankFacts) -> Finding | None:
    use, predicted = facts.memory, facts.expectation.peak_of(facts.rank)
    if use is None or predicted is None:
        return None
    expected = predicted.allocated_bytes
    bar = max(facts.config.thresholds.over_prediction * expected, LEAST_SURPRISE_BYTES)
    if use.peak - expected <= facts.bar("memory_over_prediction", bar):
        return None
    return Finding("memory_over_prediction", evidence("memory_over_prediction", use=use, predicted=expected))


def out_of_memory(facts: RankFacts) -> Finding | None:
    failure, config = facts.rank.out_of_memory, facts.config
    if failure is None:
        return None
    age = facts.now - failure.at
    if failure.was_fatal:
        if facts.rank.status == "running" and age > config.forget_after_seconds:
            return None
    elif age > config.window_seconds:
        return None
    stack = (facts.rank.bye.stack or ()) if failure.was_fatal else ()
    figures = _why_it_ran_out(facts, failure, stack)
    same = "memory_leak" if figures.kind == "leaked" else None
    return Finding(
        "out_of_memory", figures, is_certain=True, began_at=failure.at, stack=stack, same_change_as=same
    )


def _why_it_ran_out(facts: RankFacts, failure: OutOfMemory, stack: Stack) -> Evidence:
    """Training itself is too large only where nothing else took the room."""
    memory, remedy = failure.memory, facts.remedy
    told = partial(evidence, failure=failure, stack=stack)
    least = OF_THE_HELD * (memory.allocated_at_failure or 0.0)
    growth, has_gradients = memory.evaluation_growth, bool(memory.evaluation_gradients)
    if growth and growth > max(least, memory.leaked or 0.0):
        return told("evaluation_grew", growth=growth, has_gradients=has_gradients)
    is_long = (memory.batch_over_usual or 0.0) > LONG_BATCH
    # A step's outputs outlive it, so batches that grow look like a small leak.
    if memory.leaked_a_step and (memory.leaked or 0.0) > least * (BESIDE_A_LONG_BATCH if is_long else 1):
        return told("leaked", held=memory.leaked, a_step=memory.leaked_a_step)
    if growth is not None:
        return told("evaluation_batch", has_gradients=has_gradients)
    if is_long:
        return told("long_batch", times=memory.batch_over_usual)
    if (memory.held_since_loading or 0.0) > least and (remedy is None or remedy.was_expected_to_fit):
        return told("held_since_loading", held=memory.held_since_loading, site=facts.rank.setup.loaded_at)
    peak = facts.expectation.peak_of(facts.rank)
    return told(
        "too_large", spec=facts.expectation.spec, predicted=peak and peak.allocated_bytes, remedy=remedy
    )

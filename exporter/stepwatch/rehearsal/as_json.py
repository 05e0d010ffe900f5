"""A rehearsal as `--json` prints it. Unknown is null."""

from msgspec import to_builtins
from msgspec.structs import asdict

from stepwatch.model.speed.estimate import Cost
from stepwatch.planning.as_json import plan_as_json
from stepwatch.planning.outcome import Answer, Line, Try
from stepwatch.planning.speed import Speed
from stepwatch.rehearsal.answer import is_complete
from stepwatch.rehearsal.search import Best
from stepwatch.wire.messages import Frame

MOST_LINES = 24


def try_as_json(each: Try, best: Best | None) -> dict[str, object]:
    """`best` is None for a rehearsal that is no search."""
    found = (
        {"gpu": {"name": each.target.name, "memory_bytes": each.target.memory_bytes}, "error": each.result}
        if isinstance(each.result, str)
        else _answer(each.result)
    )
    marks = {"is_fastest": each is best.fastest, "is_cheapest": each is best.cheapest} if best else {}
    return {**found, "varied": each.varied, **marks}


def _answer(answer: Answer) -> dict[str, object]:
    highest = answer.highest
    return {
        **plan_as_json(answer.plan),
        "rehearsed": {
            "rank": highest.rank,
            "steps": highest.steps,
            "is_complete": is_complete(answer.outcomes),
        },
        "not_reached": answer.not_reached,
        "batches": to_builtins(answer.outcomes[0].batches),
        "why_no_batches": answer.outcomes[0].why_no_batches,
        "nccl_allowance": asdict(highest.nccl),
        "peak_reserved_bytes": highest.peak_reserved_bytes,
        "setup_peak_bytes": highest.setup_peak_bytes,
        "short_by_bytes": answer.short_by_bytes,
        "allocator_retries": highest.allocator_retries,
        "peak_stack": list(map(_frame, highest.peak_stack)),
        "alive_by_line": list(map(_line, highest.lines)),
        **_speed(answer.speed),
        "why_no_step_seconds": answer.why_no_speed,
        "would_fit": answer.remedies
        and {
            "micro_batch_size": answer.remedies.micro_batch_size,
            "gpu": answer.remedies.card,
            "changes": [dict(each.trial.keys) for each in answer.remedies.changes],
        },
        "flop_per_step": answer.flop_per_step,
        "collective_bytes_per_step": answer.collective_bytes,
        "stages": [
            {
                "rank": each.rank,
                "coordinates": each.coordinates,
                "peak_allocated_bytes": each.peak_allocated_bytes,
                "peak_reserved_bytes": each.peak_reserved_bytes,
                "setup_peak_bytes": each.setup_peak_bytes,
                "peak_phase": each.peak_phase,
            }
            for each in answer.outcomes
        ],
    }


def _speed(speed: Speed | None) -> dict[str, object]:
    step = speed.step if speed else None
    known = step if step and step.seconds else None
    return {
        "step_seconds": step and step.seconds,
        "step_seconds_range": step and {"low": step.low_seconds, "high": step.high_seconds},
        "phase_seconds": known and known.phase_seconds,
        "bound_seconds": known and known.bounds,
        "time_by_line": known and list(map(_cost, known.lines[:MOST_LINES])),
        "costly_syncs": known and list(map(_cost, known.syncs)),
        "unaligned_shapes": known and [{**_cost(each), "sizes": each.sizes} for each in known.unaligned],
        "mfu": speed and speed.mfu,
        "tokens_per_second": speed and speed.rate(speed.tokens),
        "samples_per_second": speed and speed.rate(speed.samples),
        "total_hours": speed and speed.hours(speed.step.seconds),
        "total_cost": speed and speed.cost(speed.step.seconds),
    }


def _cost(cost: Cost) -> dict[str, object]:
    return {**_frame(cost.frame and Frame(*cost.frame)), "seconds": cost.seconds}


def _frame(frame: Frame | None) -> dict[str, object]:
    return {key: getattr(frame, key, None) for key in ("file", "line", "function")}


def _line(line: Line) -> dict[str, object]:
    return {**_frame(line.frame), "component": line.component, "bytes": line.bytes}

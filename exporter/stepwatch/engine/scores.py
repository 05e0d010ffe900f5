"""A rank's figures, over its recent window or its whole run."""

from dataclasses import dataclass, replace

from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.step_totals import NOT_LEARNING_SECONDS, StepTotals
from stepwatch.engine.state.window import Slice
from stepwatch.model import OptimizationEfficiency
from stepwatch.status.document import NoMfu

ARRIVAL_JITTER_SECONDS = 0.25  # the client sends five times a second
OVERDUE_SECONDS = 1.0
_UNITS = ("tokens", "samples")


@dataclass(frozen=True)
class Rates:
    goodput: float | None = None
    mfu: float | None = None
    tokens_per_second: float | None = None
    samples_per_second: float | None = None
    step_seconds: float | None = None
    joules_per_token: float | None = None

    @property
    def mfu_is_implausible(self) -> bool:
        return self.mfu is not None and self.mfu > 1


@dataclass(frozen=True)
class Efficiency:
    """The score and its terms. A term that nobody reported is None, and counts as perfect in `overall`."""

    compute: float | None = None
    communication: float | None = None
    memory: float | None = None
    parameter_update: float | None = None
    overall: float | None = None


def rates_of(rank: Rank, slices: list[Slice], recent: StepTotals, now: float, watts: float | None) -> Rates:
    """`recent` is the sum of `slices` without hangs. A live rank that stands still has a speed of 0."""
    has_stopped = not slices and rank.status == "running" and bool(rank.window.slices)
    if (not recent.seconds and not has_stopped) or not _has_stepped(rank):
        return Rates()
    goodput = None
    if rank.attempt.compute_seconds:
        productive = max(
            0.0, recent.compute_seconds - recent.idle_seconds - recent.counts.get(NOT_LEARNING_SECONDS, 0.0)
        )
        goodput = 0.0 if has_stopped else min(1.0, productive / _wall(rank, slices, recent, now))
    speeds = {
        unit: 0.0 if has_stopped or rank.stands_still else recent.counts.get(unit, 0) / recent.seconds
        for unit in _UNITS
        if unit in rank.attempt.counts
    }
    rates = _rates(rank, recent, goodput, speeds, watts)
    rates = replace(rates, step_seconds=_step_seconds(recent.without(rank.unfinished)))
    return replace(rates, mfu=rates.mfu and 0.0) if rank.stands_still else rates


def run_rates(rank: Rank, steps: StepTotals, with_warm_up: bool) -> Rates:
    """`steps` is the sum of the run's steady steps, or of all if it has had no more than its warm-up."""
    if not steps.seconds or not _has_stepped(rank):
        return Rates()
    speeds = {unit: steps.counts[unit] / steps.seconds for unit in _UNITS if unit in steps.counts}
    return _rates(rank, steps, rank.ledger.goodput(with_warm_up), speeds, rank.ledger.mean_watts)


def _has_stepped(rank: Rank) -> bool:
    """Without steps, start-up cannot be told from training, nor an update from lost time."""
    return bool(rank.attempt.steps or rank.earlier_attempts.steps)


def _rates(
    rank: Rank, steps: StepTotals, goodput: float | None, speeds: dict[str, float], watts: float | None
) -> Rates:
    basis, mfu, speed = rank.ledger.mfu_basis, None, speeds.get("tokens")
    if basis and (flop := basis.flop_of(steps.counts, steps.steps)):
        mfu = flop / steps.seconds / basis.peak_flops
    elif basis and not steps.steps and basis.flop_of(rank.attempt.counts, rank.attempt.steps):
        mfu = 0.0
    return Rates(
        goodput=goodput,
        mfu=mfu,
        tokens_per_second=speed,
        samples_per_second=speeds.get("samples"),
        step_seconds=_step_seconds(steps),
        joules_per_token=watts / speed if watts and speed else None,
    )


def why_no_mfu(rank: Rank) -> NoMfu:
    hello = rank.hello
    if not _has_stepped(rank):
        return NoMfu("no_steps")
    if rank.ledger.mfu_basis is None:
        return NoMfu("unknown_gpu", hello.gpu_model) if hello.gpu_model or hello.gpu else NoMfu("no_gpu")
    if hello.setup and hello.setup.hides_flop:
        return NoMfu(
            "compiled_flop" if hello.setup.compiler_hides_flop else "hidden_flop", hello.setup.hides_flop
        )
    return NoMfu("flop_vary" if "flop" in rank.attempt.counts else "not_counted")


def _step_seconds(steps: StepTotals) -> float | None:
    return max(0.0, steps.seconds - steps.phases.get("compile", 0.0)) / steps.steps if steps.steps else None


def efficiency_of(recent: StepTotals) -> Efficiency:
    if not recent.compute_seconds:
        return Efficiency()
    phases = recent.phases
    memory = recent.latest.get("memory_efficiency", _used_share_of_reserved(recent))
    update = recent.latest.get("parameter_update_efficiency", _useful_share_of_updates(recent))
    score = OptimizationEfficiency(
        compute_time=phases.get("forward", 0.0) + phases.get("backward", 0.0) + phases.get("optimizer", 0.0),
        communication_time=phases.get("communication", 0.0),
        idle_time=recent.idle_seconds,
        memory_efficiency=1.0 if memory is None else memory,
        parameter_update_efficiency=1.0 if update is None else update,
    )
    is_split = not recent.has_graphs
    return Efficiency(
        compute=score.get_compute_ratio() if is_split else None,
        communication=score.get_communication_ratio() if is_split and "communication" in phases else None,
        memory=None if memory is None else score.memory_efficiency,
        parameter_update=None if update is None else score.parameter_update_efficiency,
        overall=score.get_overall_efficiency() if is_split else None,
    )


def bus_bandwidths(recent: StepTotals) -> dict[str, float]:
    operations = recent.operations.items()
    return {
        op: sums["bus_bytes"] / sums["bus_seconds"]
        for op, sums in operations
        if "bus_bytes" in sums and sums.get("bus_seconds")
    }


def _wall(rank: Rank, slices: list[Slice], recent: StepTotals, now: float) -> float:
    """The records' time, any gaps between them, and the time by which the next one is overdue."""
    wall = max(recent.seconds, slices[-1].ended_at - slices[0].started_at - ARRIVAL_JITTER_SECONDS)
    if rank.status != "running":
        return wall
    due_at = slices[-1].ended_at + (rank.window.usual_step_seconds() or 0.0) + OVERDUE_SECONDS
    return wall + max(0.0, now - due_at)


def _used_share_of_reserved(recent: StepTotals) -> float | None:
    peak, reserved = recent.peaks.get("peak_allocated"), recent.peaks.get("reserved")
    return peak / reserved if peak is not None and reserved else None


def _useful_share_of_updates(recent: StepTotals) -> float | None:
    is_reported = "optimizer" in recent.phases or recent.counts.get("skipped")
    if not recent.steps or not is_reported or recent.has_graphs:
        return None
    applied = 1 - recent.counts.get("skipped", 0) / recent.steps
    return applied * (1 - recent.phases.get("optimizer", 0.0) / recent.compute_seconds)

"""A job's figures, as the status document gives them."""

import math
from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from stepwatch.engine.snapshot import JobView, RankView, Summary
from stepwatch.engine.state.time_ledger import PRODUCTIVE
from stepwatch.jobspec import JOB_KEYS
from stepwatch.model.job import JobSpec
from stepwatch.status import document
from stepwatch.wire.fields import PUBLISHED

_WORST_STATE_FIRST = ("lost", "stalled", "suspended", "running", "idle", "terminated", "ended", "finished")
SUMMARY_RANKS = 16


def job_status(job: JobView) -> document.Job:
    spec = job.expectation.spec
    ranks = [_rank(rank) for rank in job.shown_ranks]
    # A restart on fewer ranks leaves the others out of all but the time.
    current = [rank for rank in ranks if rank.rank < (job.world_size or rank.rank + 1)] or ranks
    states = {rank.state for rank in current}
    scores = _job_scores([rank.scores for rank in current], spec)
    has_step = any(rank.scores.step_seconds is not None for rank in current)
    reasons = [rank.no_mfu for rank in job.shown_ranks if has_step != (rank.no_mfu.reason == "no_steps")]
    return document.Job(
        name=job.name,
        owner={key: value for key, value in job.owner._asdict().items() if value},
        state=next((state for state in _WORST_STATE_FIRST if state in states), "configured"),
        outcome=job.verdict.outcome if job.verdict else None,
        cause=job.verdict.cause if job.verdict else None,
        world_size=job.world_size,
        description=_description(job),
        started=job.started,
        ended=job.ended,
        duration_seconds=job.duration_seconds,
        scores_cover="run" if job.covers_run else "window",
        scores=scores,
        why_no_mfu=reasons[0] if reasons and scores.mfu is None else None,
        time=_job_time([rank.time for rank in ranks]),
        progress=next(filter(None, (rank.progress for rank in job.ranks)), None),
        prediction=_prediction(job),
        ranks=ranks,
    )


def with_ranks(job: document.Job, ranks: list[document.Rank], view: JobView) -> document.Job:
    """One node's account of a job, with the ranks of all."""
    states = {rank.state for rank in ranks}
    return structs.replace(
        job,
        ranks=ranks,
        state=next((state for state in _WORST_STATE_FIRST if state in states), job.state),
        scores=_job_scores([rank.scores for rank in ranks], view.expectation.spec),
        time=_job_time([rank.time for rank in ranks]),
    )


def _prediction(job: JobView) -> document.Prediction:
    expectation, peak, step = job.expectation, job.expectation.prediction.peak, job.expected_step
    other = expectation.other_card(rank.card for rank in job.ranks)
    return document.Prediction(
        peak_allocated_bytes=peak.allocated_bytes if peak else None,
        components=dict(peak.components) if peak else None,
        model_state_bytes=expectation.model_state_bytes,
        why_no_peak=expectation.prediction.why_no_peak,
        step_seconds=step.seconds if step else None,
        step_seconds_range={"low": step.low_seconds, "high": step.high_seconds} if step else None,
        phase_seconds=dict(step.phase_seconds) if step else None,
        why_no_step=other and f"the rehearsal was for another GPU, and this job trains on {other}",
    )


def summary_of(job: JobView) -> Summary:
    """The job's figures are those of all its ranks, though only a few are kept: first those with findings."""
    whole = job_status(job)
    kept = sorted(whole.ranks, key=lambda rank: not rank.causes)[:SUMMARY_RANKS]
    numbers = {rank.rank for rank in kept}
    return Summary(
        structs.replace(whole, ranks=sorted(kept, key=lambda rank: rank.rank)),
        tuple((rank, finding) for rank, finding in job.findings if rank in numbers or finding.stacks),
        job.changes,
    )


def _description(job: JobView) -> dict[str, str | int | float | bool | None]:
    """A default is no fact about the job, so a key that was neither seen nor given is None."""
    spec = job.expectation.spec
    keys = {key: getattr(spec, key, None) if key in spec.given else None for key in JOB_KEYS}
    keys |= {key: spec.of_all_models(key) for key in ("parameters", "trainable_parameters")}
    if spec.micro_batch_size:
        keys["train_batch_size"] = spec.micro_batch_size * spec.gradient_accumulation * spec.data_parallel
    return {
        **keys,
        "name": job.config.name,
        "world_size": job.world_size,
        "model": spec.architecture.family.name if spec.architecture else None,
        "lora_targets": ", ".join(spec.lora_targets) or None,
        "sockets": ", ".join(map(str, job.config.sockets)) or None,
        **dict(job.config.files),
    }


def _job_scores(ranks: list[document.Scores], spec: JobSpec) -> document.Scores:
    mfu = _mean(rank.mfu for rank in ranks)
    stepping = sum(rank.step_seconds is not None for rank in ranks)

    def counted_once(speeds: list[float | None], sharing: int) -> float | None:
        if (total := _sum(speeds)) and spec.pipeline_parallel > 1:
            # Later stages are fed activations, so they may count none of what they work on.
            counting = len(speeds) - speeds.count(None)
            total *= max(counting, stepping) / counting
        return None if total is None else total / sharing

    joules = _mean(rank.joules_per_token for rank in ranks)
    return document.Scores(
        mfu=mfu,
        mfu_implausible=None if mfu is None else any(rank.mfu_implausible for rank in ranks),
        goodput=_mean(rank.goodput for rank in ranks),
        efficiency=_mean(rank.efficiency for rank in ranks),
        step_seconds=_mean(rank.step_seconds for rank in ranks),
        tokens_per_second=counted_once([rank.tokens_per_second for rank in ranks], spec.mesh.ranks_a_token),
        samples_per_second=counted_once([r.samples_per_second for r in ranks], spec.mesh.ranks_a_sample),
        joules_per_token=None if joules is None else finite(joules * spec.model_parallel),
    )


def _job_time(ranks: list[document.Time]) -> document.Time:
    # A rank that reports no compute phases would add wall time that is neither productive nor lost.
    counted = [rank for rank in ranks if rank.productive_seconds is not None] or ranks
    lost: Counter[str] = Counter()
    for rank in counted:
        lost.update(rank.lost_seconds)
    return document.Time(
        wall_seconds=_sum(rank.wall_seconds for rank in counted),
        productive_seconds=_sum(rank.productive_seconds for rank in counted),
        lost_seconds=dict(lost),
    )


def _state(rank: RankView) -> str:
    if rank.status == "finished" and rank.bye.exit_unknown:
        return "ended"
    return "stalled" if rank.is_stalled or rank.stands_still else rank.pause or rank.status


def _rank(rank: RankView) -> document.Rank:
    rates, totals, steps = rank.rates, rank.totals, rank.recent.steps
    mfu, lost = finite(rates.mfu), dict(totals.corrected)
    productive = lost.pop(PRODUCTIVE, None)
    phases = rank.recent.phases_with_other() if steps else {}
    return document.Rank(
        rank=rank.number,
        state=_state(rank),
        host=rank.host,
        pid=rank.pid,
        coordinates=structs.asdict(rank.coordinates) if rank.coordinates else None,
        phase=None if rank.status == "finished" else rank.phase,
        waiting=rank.is_waiting,
        error=rank.bye.error,
        error_message=rank.bye.error_message,
        exit_code=rank.bye.exit_code,
        signal=rank.bye.signal or rank.bye.crash,
        device=rank.heartbeat.device if rank.status == "running" and not rank.is_silent else None,
        gpu=rank.gpu,
        trains_on=(rank.setup.device in (None, "cuda") and rank.gpu_model) or rank.setup.device,
        why_cpu=rank.setup.why_cpu,
        steps=rank.lifetime.steps,
        step_number=rank.step_number,
        redone_steps=totals.redone_steps if rank.step_number is not None else None,
        idle_seconds=rank.idle_seconds,
        causes=list(dict.fromkeys(each.cause for each in rank.findings if each.absent_rank is None)),
        scores=document.Scores(
            mfu=mfu,
            mfu_implausible=None if mfu is None else rates.mfu_is_implausible,
            goodput=finite(rates.goodput),
            efficiency=finite(rank.efficiency.overall),
            step_seconds=finite(rates.step_seconds),
            tokens_per_second=finite(rates.tokens_per_second),
            samples_per_second=finite(rates.samples_per_second),
            joules_per_token=finite(rates.joules_per_token),
        ),
        phase_seconds={phase: seconds / steps for phase, seconds in phases.items()},
        time=document.Time(
            wall_seconds=totals.wall_seconds, productive_seconds=productive, lost_seconds=lost
        ),
        memory=document.Memory(
            allocated_bytes=rank.gauges.get("allocated"),
            peak_allocated_bytes=rank.gauges.get("peak_allocated"),
            reserved_bytes=rank.gauges.get("reserved"),
            prediction_ratio=rank.memory_prediction_ratio,
            least_peak_bytes=rank.gauges.get("least_peak"),
            setup_peak_bytes=rank.gauges.get("setup_peak"),
            capacity_bytes=rank.gauges.get("capacity"),
        ),
        figures={
            each.series: value for each in PUBLISHED if (value := finite(rank.figure(each))) is not None
        },
        bus_bandwidth_bytes_per_second={op: b for op, b in rank.bus_bandwidth.items() if math.isfinite(b)},
    )


def finite(value: float | None) -> float | None:
    """A rate over a vanishing time overflows, and JSON has no infinity."""
    return value if value is not None and math.isfinite(value) else None


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return finite(sum(known)) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return finite(sum(known) / len(known)) if known else None

"""Metrics about each rank."""

from operator import methodcaller

from stepwatch.daemon.metrics.family import Family, Labels, Scope
from stepwatch.engine.snapshot import JobView, RankView, Snapshot
from stepwatch.wire.fields import PUBLISHED


def _by_operation(rank: RankView, key: str) -> dict[str, float]:
    return {op: sums[key] for op, sums in rank.lifetime.operations.items() if key in sums}


RANK_LABELS = ("training_job", "rank")


def each_rank(snapshot: Snapshot) -> list[tuple[tuple[str, ...], RankView]]:
    return [((job.name, str(rank.number)), rank) for job in snapshot.jobs for rank in job.ranks]


def stage_label(job: JobView, rank: RankView) -> str | None:
    """Only for a rank of a pipeline."""
    place = rank.coordinates
    return (
        str(place.pipeline) if place and (place.pipeline or job.expectation.spec.mesh.pipeline > 1) else None
    )


def _place(job: JobView, rank: RankView) -> Labels:
    at = rank.coordinates
    others = map(str, (at.data, at.tensor, at.context, at.expert)) if at else (None,) * 4
    return rank.gpu or "", stage_label(job, rank), *others


PLACES = Scope[Labels](
    "Places",
    RANK_LABELS,
    lambda s: [((job.name, str(rank.number)), _place(job, rank)) for job in s.jobs for rank in job.ranks],
    (
        Family(
            "rank_info",
            "Always 1. Joins a rank to its GPU and, if it has said, to its place in the job.",
            lambda place: {place: 1},
            ("gpu", "stage", "data_rank", "tensor_rank", "context_rank", "expert_rank"),
        ),
    ),
)

RANKS = Scope[RankView](
    "Ranks",
    RANK_LABELS,
    each_rank,
    (
        Family("rank_up", "1 while the rank is connected.", lambda r: r.status == "running"),
        Family("steps_total", "Optimizer steps, skipped updates included.", lambda r: r.lifetime.steps),
        *(Family(field.series, field.help, methodcaller("figure", field)) for field in PUBLISHED),
        Family(
            "phase_seconds_total",
            "Step time by phase. The phases are disjoint, and with other they make up the whole.",
            lambda r: r.lifetime.phases_with_other(),
            ("phase",),
        ),
        Family(
            "last_step_timestamp_seconds",
            "Unix time at which the last step arrived.",
            lambda r: r.last_step_timestamp,
        ),
        Family(
            "collective_bytes_total",
            "Size of the whole array of each collective. A barrier has none.",
            lambda r: {op: size for op, size in _by_operation(r, "bytes").items() if op != "barrier"},
            ("op",),
        ),
        Family(
            "collective_seconds_total",
            "Time in collectives. It may overlap compute, and includes waiting for late peers.",
            lambda r: _by_operation(r, "seconds"),
            ("op",),
        ),
        Family(
            "collective_bus_bandwidth_bytes_per_second",
            "Bus bandwidth over the window, by the nccl-tests convention.",
            lambda r: r.bus_bandwidth,
            ("op",),
        ),
        Family(
            "memory_prediction_ratio",
            "The rank's peak tensor memory over the predicted peak. Above 1, it uses more than predicted.",
            lambda r: r.memory_prediction_ratio,
        ),
        Family(
            "host_memory_bytes",
            "Host memory that the rank and its loader workers hold, without the page cache.",
            lambda r: r.host_memory_bytes,
        ),
        Family(
            "efficiency_compute_ratio",
            "Compute time over compute and exposed communication, in the window.",
            lambda r: r.efficiency.compute,
        ),
        Family(
            "efficiency_communication_ratio",
            "Exposed communication over compute and exposed communication, in the window.",
            lambda r: r.efficiency.communication,
        ),
        Family(
            "efficiency_memory_ratio",
            "Peak allocated over reserved memory, or the trainer's own figure.",
            lambda r: r.efficiency.memory,
        ),
        Family(
            "efficiency_parameter_update_ratio",
            "Share of updates applied times share of compute outside the optimizer, or the trainer's own.",
            lambda r: r.efficiency.parameter_update,
        ),
        Family(
            "efficiency_overall_ratio",
            "0.5 compute + 0.3 memory + 0.2 parameter update. It does not see waiting for data, "
            "and a straggler scores better than its peers.",
            lambda r: r.efficiency.overall,
        ),
    ),
)

"""What Prometheus needs to tell why a job that spans nodes is slow."""

from collections.abc import Iterator

from stepwatch.config import Thresholds
from stepwatch.daemon.metrics.family import Family, Labels, Scope
from stepwatch.daemon.metrics.ranks import RANK_LABELS, stage_label
from stepwatch.engine.diagnosis.partial import StagePart
from stepwatch.engine.snapshot import JobView, RankView, Snapshot


def _each_rank(snapshot: Snapshot) -> Iterator[tuple[Labels, RankView]]:
    for job in snapshot.jobs:
        for rank in job.ranks:
            yield (job.name, str(rank.number), stage_label(job, rank)), rank


def _each_stage(snapshot: Snapshot) -> Iterator[tuple[Labels, StagePart]]:
    for job in snapshot.jobs:
        yield from {(job.name, stage_label(job, r)): r.part.stage for r in job.ranks if r.part}.items()


def _spans_nodes(job: JobView) -> bool:
    return 0 < sum(rank.status == "running" for rank in job.ranks) < (job.world_size or 0)


PACE = Scope[RankView](
    "Pace",
    (*RANK_LABELS, "stage"),
    _each_rank,
    (
        Family(
            "step_work_seconds",
            "A steady step's time, less the wait for other ranks. A straggler has the most.",
            lambda r: r.pace.work if r.pace else None,
        ),
        Family(
            "step_work_error_seconds",
            "The standard error of stepwatch_step_work_seconds.",
            lambda r: r.pace.work_error if r.pace else None,
        ),
        Family(
            "step_wait_seconds",
            "A steady step's exposed communication or, where that is not reported, its time in collectives.",
            lambda r: r.pace.wait if r.pace else None,
        ),
        Family(
            "step_least_wait_seconds",
            "Exposed communication in the steps that had least: what remains when no rank is late.",
            lambda r: r.pace.least_wait if r.pace else None,
        ),
        Family(
            "step_swing_seconds",
            "The standard deviation of its work against its peers'. Only for a job that spans nodes.",
            lambda r: r.part.work_stddev if r.part else None,
        ),
        Family(
            "step_late_ratio",
            "The share of the time that its recurring delays take. Only if large, in a job that spans nodes.",
            lambda r: r.part.late_share if r.part else None,
        ),
        Family(
            "step_model_work_seconds",
            "Its work without the loader and the collector. Only for a pipeline that spans nodes.",
            lambda r: r.part.model_work if r.part else None,
        ),
    ),
)

STAGES = Scope[StagePart](
    "Waits of a job that spans nodes",
    ("training_job", "stage"),
    _each_stage,
    (
        Family(
            "stage_turns_seconds",
            "The least that a step loses to a different rank being slowest each time, as this node sees it.",
            lambda part: {part.waiting.turns_cause: part.waiting.turns},
            ("cause",),
        ),
        Family(
            "stage_bubble_seconds",
            "The part of a step's remaining wait that filling and draining the pipeline explains.",
            lambda part: part.waiting.bubble or None,
        ),
        Family(
            "stage_transfer_seconds",
            "The rest of the wait. On the busiest stage, the least of all nodes is the network's.",
            lambda part: part.waiting.transfer,
        ),
        Family(
            "stage_delays",
            "Steps in which a rank was far later than usual: recurring on one that is often late, or stray.",
            lambda part: {"recurring": part.recurring_delays, "stray": part.stray_delays},
            ("kind",),
        ),
    ),
)

THRESHOLDS = Scope[Thresholds](
    "Thresholds",
    ("training_job",),
    lambda s: [((job.name,), s.config.thresholds) for job in s.jobs if _spans_nodes(job)],
    (
        Family(
            "threshold_ratio",
            "The config's threshold for each finding that the rules make. Only for a job that spans nodes.",
            lambda limits: {
                "straggler": limits.straggler,
                "stage_imbalance": limits.imbalance_share,
                "pipeline_bubble": limits.bubble_share,
                "uneven_work": limits.uneven_share,
                "communication_bound": limits.communication_share,
                "input_bound": limits.input_share,
                "gc_pauses": limits.gc_share,
            },
            ("cause",),
        ),
    ),
)

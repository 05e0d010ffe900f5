"""Metrics about each job."""

from collections.abc import Callable

from stepwatch.daemon.metrics.family import Distribution, Family, Scope, Value, info
from stepwatch.engine.snapshot import JobView
from stepwatch.engine.state.job import STEP_BOUNDS
from stepwatch.model.peak import Peak
from stepwatch.model.rehearsed import ExpectedStep


def _of_peak(read: Callable[[Peak], Value]) -> Callable[[JobView], Value]:
    return lambda job: read(peak) if (peak := job.expectation.prediction.peak) else None


def _of_step(read: Callable[[ExpectedStep], Value]) -> Callable[[JobView], Value]:
    return lambda job: read(step) if (step := job.expected_step) else None


def _priorities(job: JobView) -> dict[str, float]:
    return {each.finding.cause: place for place, each in enumerate(() if job.covers_run else job.changes, 1)}


def _gains(job: JobView) -> dict[str, float]:
    changes = () if job.covers_run else job.changes
    return {each.finding.cause: each.gain for each in changes if each.gain is not None}


JOBS = Scope[JobView](
    "Jobs",
    ("training_job",),
    lambda snapshot: [((job.name,), job) for job in snapshot.jobs],
    (
        Family(
            "job_info",
            "Always 1. Whose job it is, as its trainers say. Outside a scheduler it has no such label.",
            lambda j: info(*j.owner) if j.ranks else None,
            ("slurm_job", "user", "account", "job_namespace", "workload"),
        ),
        Family(
            "world_size",
            "Ranks in the whole job, on all nodes.",
            lambda j: j.world_size,
        ),
        Family(
            "pipeline_stages",
            "Stages of the job's pipeline. Absent for a job that has none.",
            lambda j: stages if (stages := j.expectation.spec.mesh.pipeline) > 1 else None,
        ),
        Family(
            "ranks_per_token",
            "Ranks that count each token, under tensor or pipeline parallelism. Absent when it is one.",
            lambda j: ranks if (ranks := j.expectation.spec.mesh.ranks_a_token) > 1 else None,
        ),
        Family(
            "ranks_per_sample",
            "The same for each sample, which context-parallel ranks share too.",
            lambda j: ranks if (ranks := j.expectation.spec.mesh.ranks_a_sample) > 1 else None,
        ),
        Family(
            "memory_predicted_peak_bytes",
            "Predicted peak tensor memory on each GPU. Absent without an architecture and a batch shape.",
            _of_peak(lambda peak: peak.allocated_bytes),
        ),
        Family(
            "memory_predicted_bytes",
            "What is alive at the predicted peak. The components sum to it.",
            _of_peak(lambda peak: peak.components),
            ("component",),
        ),
        Family(
            "memory_predicted_device_bytes",
            "Low and high ends of what NVML should show, with the allocator's cache and the CUDA context.",
            _of_peak(lambda peak: {"low": peak.device_low_bytes, "high": peak.device_high_bytes}),
            ("bound",),
        ),
        Family(
            "memory_predicted_host_bytes",
            "Predicted host memory that offload needs for each rank.",
            lambda j: j.expectation.prediction.host_bytes or None,
        ),
        Family(
            "memory_model_state_bytes",
            "Predicted weights, gradients and optimizer state on each GPU. It is not the peak.",
            lambda j: j.expectation.model_state_bytes,
        ),
        Family(
            "memory_vs_ddp_ratio",
            "Model state on each GPU, over what it would be with no sharding or offload.",
            lambda j: j.expectation.vs_ddp_ratio,
        ),
        Family(
            "step_expected_seconds",
            "A step's time by the job's rehearsal. Absent without one, or on another model of GPU.",
            _of_step(lambda step: step.seconds),
        ),
        Family(
            "step_expected_range_seconds",
            "Low and high ends of that.",
            _of_step(lambda step: {"low": step.low_seconds, "high": step.high_seconds}),
            ("bound",),
        ),
        Family(
            "phase_expected_seconds",
            "The same step by phase. The loader is not predicted.",
            _of_step(lambda step: step.phase_seconds),
            ("phase",),
        ),
        Family(
            "change_priority",
            "1, 2 or 3: what to change first in a running job. Its status has the change in words.",
            _priorities,
            ("cause",),
        ),
        Family(
            "change_gain_ratio",
            "The estimated share of the job's time that the change would win.",
            _gains,
            ("cause",),
        ),
        Family(
            "step_duration_seconds",
            "Step times of the ranks on this node. A record of several steps counts each at their mean.",
            lambda j: Distribution(STEP_BOUNDS, j.step_counts, j.step_seconds) if j.ranks else None,
            declared_kind="histogram",
        ),
    ),
)

"""A snapshot as the status document."""

import math

from msgspec import structs

from stepwatch.devices.faults import faults_of
from stepwatch.devices.reading import DeviceSnapshot, GpuReading
from stepwatch.engine.causes import CAUSES
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.job_status import finite, job_status
from stepwatch.engine.priorities import Change
from stepwatch.engine.snapshot import Snapshot
from stepwatch.status import document
from stepwatch.version import __version__
from stepwatch.views.causes import told
from stepwatch.views.changes import first_sentence
from stepwatch.views.node_health import node_health


def status_of(snapshot: Snapshot) -> document.Status:
    jobs = {job.name: _with_changes(job_status(job), job.changes) for job in snapshot.jobs}
    told_of = {job.name: job.findings for job in snapshot.jobs}
    for summary in snapshot.summaries:
        if summary.job.name not in jobs or not jobs[summary.job.name].ranks:
            jobs[summary.job.name] = _with_changes(summary.job, summary.changes)
            told_of[summary.job.name] = list(summary.findings)
    findings = [_finding(name, *each) for name, own in told_of.items() for each in own]
    ended_for_a_stop = {name for name, own in told_of.items() if any(f.is_after_stop for _, f in own)}
    return document.Status(
        findings=by_urgency(findings, ended_for_a_stop),
        jobs=sorted(jobs.values(), key=_standing),
        gpus=[_gpu(gpu, snapshot.devices) for gpu in snapshot.devices.gpus],
        daemon=document.Daemon(
            version=__version__,
            timestamp=snapshot.timestamp,
            started=snapshot.started,
            window_seconds=snapshot.config.window_seconds,
            nvml_up=snapshot.devices.nvml_up,
            nvml_problem=snapshot.devices.problem,
            config_reload_succeeded=snapshot.health.reload_succeeded,
            messages_rejected={reason: n for reason, n in snapshot.health.messages_rejected.items() if n},
        ),
        health=node_health(snapshot.devices),
    )


def _with_changes(job: document.Job, changes: tuple[Change, ...]) -> document.Job:
    return structs.replace(job, changes=list(map(_change, changes)))


def _change(change: Change) -> document.Change:
    return document.Change(
        cause=change.finding.cause,
        ranks=list(change.ranks),
        change=first_sentence(told(change.finding).advice),
        comes_first=change.comes_first,
        gain=finite(change.gain),
        gain_seconds=finite(change.gain_seconds),
    )


def _finding(job: str, rank: int, finding: Finding) -> document.Finding:
    words = told(finding)
    return document.Finding(
        job=job,
        rank=rank,
        cause=finding.cause,
        severity=CAUSES[finding.cause].severity,
        evidence=words.evidence,
        advice=words.advice,
        gain=finite(finding.gain),
        held_seconds=finding.held_seconds,
        seconds_left=finite(finding.seconds_left),
        follows_another=finding.is_follower,
        active=finding.is_active,
        started=finding.episodes[0][0],
        ended=None if finding.is_active else finding.episodes[-1][1],
        episodes=list(finding.episodes),
        precision_seconds=max(finding.precision_seconds, finding.end_precision_seconds),
        stack=list(finding.stack) or None,
        stacks=list(finding.stacks),
    )


def by_urgency(findings: list[document.Finding], ended_for_a_stop: set[str]) -> list[document.Finding]:
    """Jobs in trouble now come first. A stop comes before a loss only if the job was ended for it."""
    troubled = {finding.job for finding in findings if finding.active} & ended_for_a_stop

    def leads(finding: document.Finding) -> bool:
        return finding.active or (CAUSES[finding.cause].is_stop and finding.job in troubled)

    return sorted(
        findings,
        key=lambda f: (
            not leads(f),
            not CAUSES[f.cause].is_urgent,
            f.job,
            f.cause != "no_gpu",
            CAUSES[f.cause].is_stop and f.job not in ended_for_a_stop,
            CAUSES[f.cause].becomes or f.cause,
            f.follows_another,
            f.rank,
            f.started,
        ),
    )


def _standing(job: document.Job) -> tuple[bool, float, float, float, str]:
    """Live jobs first, by MFU and then goodput, then the last to end. An impossible MFU earns no place."""
    mfu = None if job.scores.mfu_implausible else job.scores.mfu
    goodput = job.scores.goodput
    return (
        not job.ranks,
        -(job.ended or math.inf),
        1 if mfu is None else -mfu,
        1 if goodput is None else -goodput,
        job.name,
    )


def _gpu(gpu: GpuReading, devices: DeviceSnapshot) -> document.Gpu:
    bandwidth: dict[str, dict[str, float]] = {}
    for (link, direction), rate in gpu.bandwidth.items():
        bandwidth.setdefault(link, {})[direction] = rate
    return document.Gpu(
        gpu=gpu.identity.uuid,
        index=gpu.identity.index,
        model=gpu.identity.model,
        source=gpu.source,
        up=gpu.up,
        utilization=gpu.telemetry.utilization,
        sm_active=gpu.sm_active,
        tensor_active=gpu.tensor_active,
        memory_usage=gpu.telemetry.memory_usage,
        memory_used_bytes=gpu.memory_used_bytes,
        memory_total_bytes=gpu.memory_total_bytes,
        temperature_celsius=gpu.telemetry.temperature_celsius,
        power_watts=gpu.power_watts,
        power_limit_watts=gpu.power_limit_watts,
        bandwidth_bytes_per_second=bandwidth,
        throttle_reasons=None if gpu.throttle_reasons is None else sorted(gpu.throttle_reasons),
        xid_errors={str(xid): seen.count for xid, seen in sorted(gpu.xids.items())},
        recovery_action=gpu.recovery_action,
        nvlink_errors=dict(gpu.nvlink_errors),
        pcie_degraded=gpu.pcie_degraded,
        faults=faults_of(gpu, devices),
    )

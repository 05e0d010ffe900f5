"""Everything the engine knows at one moment. Nothing changes it, so any thread may render it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from stepwatch.config import Config
from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity, GpuReading
from stepwatch.engine.diagnosis.analysis.pace import Pace
from stepwatch.engine.diagnosis.diagnoser import Diagnoser, RankDiagnosis
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.partial import RankPart
from stepwatch.engine.ending import Verdict
from stepwatch.engine.priorities import Change, changes_of
from stepwatch.engine.scores import (
    Efficiency,
    Rates,
    bus_bandwidths,
    efficiency_of,
    rates_of,
    run_rates,
    why_no_mfu,
)
from stepwatch.engine.state.job import Expectation, Job
from stepwatch.engine.state.owner import Owner
from stepwatch.engine.state.rank import Pause, Rank, Status
from stepwatch.engine.state.registry import Registry
from stepwatch.engine.state.step_totals import StepTotals
from stepwatch.engine.state.time_ledger import Totals
from stepwatch.holders.holder import Holder, Holders
from stepwatch.jobspec import JobConfig
from stepwatch.model.peak import Peak
from stepwatch.model.rehearsed import ExpectedStep
from stepwatch.status import document
from stepwatch.status.document import NoMfu
from stepwatch.wire.fields import Field
from stepwatch.wire.messages import Bye, Heartbeat, Place, Setup


@dataclass(frozen=True)
class RankView:
    number: int
    gpu: str | None
    status: Status
    heartbeat: Heartbeat
    last_step_timestamp: float | None
    lifetime: StepTotals
    recent: StepTotals
    gauges: Mapping[str, float]  # the fields that peak, and the latest of the others that do not sum
    memory_prediction_ratio: float | None  # the actual peak over the predicted one
    efficiency: Efficiency
    bus_bandwidth: Mapping[str, float]
    rates: Rates
    no_mfu: NoMfu  # why, should it have none
    totals: Totals
    findings: tuple[Finding, ...]  # the most urgent first
    pace: Pace | None
    part: RankPart | None
    step_number: int | None
    host: str | None
    pid: int | None
    coordinates: Place | None
    gpu_model: str | None
    card: str | None
    setup: Setup
    pause: Pause | None
    bye: Bye
    phase: str | None
    idle_seconds: float | None  # since it last made progress; None once it has ended
    stands_still: bool  # for long enough that the time is booked as a hang
    is_stalled: bool  # past its hang limit
    is_silent: bool
    is_waiting: bool | None
    host_memory_bytes: float | None
    is_stopped: bool
    peer_error_seconds: float | None  # since it was lost to what a peer's end would cause
    progress: document.Progress | None
    terminated_seconds: float | None = None  # since a signal ended it, unless its launch has lost a rank

    def figure(self, of: Field) -> float | None:
        return (self.lifetime.counts if of.merge == "sum" else self.gauges).get(of.name)


@dataclass(frozen=True)
class JobView:
    name: str
    owner: Owner
    expectation: Expectation
    step_counts: tuple[int, ...]
    step_seconds: float
    ranks: tuple[RankView, ...]  # over the window, with the findings that hold
    config: JobConfig
    shown_ranks: tuple[RankView, ...]  # the same, or over the run and with past findings
    covers_run: bool
    past_findings: tuple[tuple[int, Finding], ...]  # of ranks that are shown over the window
    started: float | None
    ended: float | None
    duration_seconds: float | None
    verdict: Verdict | None  # once it has ended
    run_seconds: Mapping[int, float]  # of training by rank, if it covers the run

    @property
    def world_size(self) -> int | None:
        spec = self.expectation.spec
        return spec.world_size if "world_size" in spec.given else None

    @property
    def expected_step(self) -> ExpectedStep | None:
        return self.expectation.step_on(rank.card for rank in self.ranks)

    @property
    def findings(self) -> list[tuple[int, Finding]]:
        """Those that are shown, each with the rank that it is about."""
        shown = [
            (each.rank_when_on(rank.number), each) for rank in self.shown_ranks for each in rank.findings
        ]
        return [*shown, *self.past_findings]

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        has_stopped = self.verdict is not None and self.verdict.outcome != "completed"
        return changes_of(self.findings, self.run_seconds if self.covers_run else None, has_stopped)


@dataclass(frozen=True)
class Summary:
    """What is still shown of a job that has been forgotten."""

    job: document.Job
    findings: tuple[tuple[int, Finding], ...]  # each with its rank
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Health:
    messages_rejected: Mapping[str, int]
    http_rejected: Mapping[str, int] = field(default_factory=dict)
    reload_succeeded: bool = True


@dataclass(frozen=True)
class Snapshot:
    devices: DeviceSnapshot
    holders: Holders
    jobs: tuple[JobView, ...]
    health: Health
    config: Config
    timestamp: float
    started: float
    rule_failures: Mapping[str, int]
    summaries: tuple[Summary, ...]


def announced_holders(registry: Registry) -> Iterator[tuple[str, Holder]]:
    for job in registry.jobs.values():
        for rank in job.ranks.values():
            if rank.peer and (gpu := rank.gpu):
                hello = rank.hello
                keys = hello.namespace, hello.pod, "", hello.slurm_job, hello.user, hello.account
                yield gpu, Holder(*(key or "" for key in keys))


def view_job(
    job: Job, registry: Registry, diagnoser: Diagnoser, gpus: Mapping[str, GpuReading], whole_run: bool
) -> JobView:
    now, length = registry.clock.now(), registry.config.window_seconds
    has_ended = bool(job.ranks) and not job.is_live
    views, shown, past = [], [], []
    # A launcher terminates the peers of a rank that has failed, and that is no signal from outside.
    lost_at = max((rank.changed_at for rank in job.ended if rank.status == "lost"), default=None)
    for _, rank in sorted(job.ranks.items()):
        diagnosis, predicted = diagnoser.of(rank), job.expectation.peak_of(rank)
        view = _view_rank(rank, diagnosis, gpus.get(rank.gpu or ""), predicted, now, length)
        if rank.status == "terminated" and (lost_at is None or lost_at < rank.began_at):
            view = replace(view, terminated_seconds=now - rank.changed_at)
        views.append(view)
        if rank.may_be_new_run:  # until that is known, the run before lends it no figures
            view = replace(view, lifetime=StepTotals.of([rank.attempt]), totals=Totals())
        elif has_ended or whole_run:
            view = _over_the_run(view, rank, diagnosis, predicted)
        else:
            past += [(each.rank_when_on(rank.number), each) for each in diagnosis.findings.past()]
        if has_ended and whole_run:
            view = replace(view, findings=tuple(_ended(each, rank) for each in view.findings))
        shown.append(view)
    starts = (
        rank.attempt_started if rank.may_be_new_run else rank.run_started for rank in job.ranks.values()
    )
    start = min(starts, default=None)
    last = max(job.ranks.values(), key=lambda rank: rank.changed_at) if has_ended else None
    stuck = (diagnoser.of(rank).ended_in_hang_of for rank in job.launch)
    return JobView(
        verdict=job.verdict(next((each for each in stuck if each is not None), None)) if has_ended else None,
        name=job.name,
        owner=job.owner,
        expectation=job.expectation,
        step_counts=tuple(job.step_counts),
        step_seconds=job.step_seconds,
        ranks=tuple(views),
        config=job.config,
        shown_ranks=tuple(shown),
        covers_run=has_ended or whole_run,
        run_seconds={
            n: rank.ledger.training_seconds() for n, rank in job.ranks.items() if has_ended or whole_run
        },
        past_findings=tuple(past),
        started=start.timestamp if start else None,
        ended=last.changed_timestamp if last else None,
        duration_seconds=(last.changed_at if last else now) - start.at if start else None,
    )


def _over_the_run(view: RankView, rank: Rank, diagnosis: RankDiagnosis, predicted: Peak | None) -> RankView:
    steady = rank.steady
    steps = steady if steady.steps else view.lifetime.without(rank.unfinished)
    gauges = {**view.gauges, **view.lifetime.peaks}
    is_hidden = gauges.get("least_peak", -1) > gauges.get("peak_allocated", -1)
    gauges.pop("peak_allocated" if is_hidden else "least_peak", None)
    return replace(
        view,
        recent=steps,
        gauges=gauges,
        memory_prediction_ratio=_over_prediction(gauges, predicted),
        efficiency=efficiency_of(steps) if view.lifetime.steps else Efficiency(),
        bus_bandwidth=bus_bandwidths(steps),
        rates=run_rates(rank, steps, with_warm_up=not steady.steps),
        findings=view.findings + diagnosis.findings.past(),
    )


def _ended(finding: Finding, rank: Rank) -> Finding:
    """One that outlasts its job, as the record of a run tells it."""
    if not finding.is_active:
        return finding
    *earlier, (start, _) = finding.episodes
    start = min(start, rank.changed_timestamp)
    episodes = (*earlier, (start, rank.changed_timestamp))
    held = sum(end - begin for begin, end in episodes)
    return replace(finding, is_active=False, episodes=episodes, held_seconds=held)


def _over_prediction(gauges: Mapping[str, float], predicted: Peak | None) -> float | None:
    actual = gauges.get("peak_allocated")
    return actual / predicted.allocated_bytes if actual and predicted else None


def _view_rank(
    rank: Rank,
    diagnosis: RankDiagnosis,
    gpu: GpuReading | None,
    predicted: Peak | None,
    now: float,
    length: float,
) -> RankView:
    slices, is_running = rank.window.recent(now, length), rank.status == "running"
    recent = StepTotals.of(slices)
    if slices and (hangs := rank.standstills.hangs_since(slices[0].opened_at)).seconds:
        recent = recent.without(hangs)
    # A stuck rank still holds its memory, and a lost one's last figures tell why it died.
    gauges = {**rank.attempt.latest, **rank.attempt.peaks, **recent.peaks}
    gauges.pop("capacity", None)
    if capacity := rank.capacity_on(gpu):
        gauges["capacity"] = capacity
    if "least_peak" in recent.peaks and "peak_allocated" not in recent.peaks:
        gauges.pop("peak_allocated", None)  # an older one, which the window may have passed
    elif "peak_allocated" in gauges:
        gauges.pop("least_peak", None)
    pace = diagnosis.pace if slices and not diagnosis.is_stalled else None
    return RankView(
        number=rank.number,
        gpu=rank.gpu,
        status=rank.status,
        heartbeat=rank.heartbeat,
        last_step_timestamp=rank.last_step_timestamp,
        lifetime=StepTotals.of((rank.earlier_attempts, rank.attempt)),
        recent=recent.without(rank.unfinished) if rank.unfinished.seconds and recent.steps else recent,
        gauges=gauges,
        memory_prediction_ratio=_over_prediction(gauges, predicted),
        efficiency=efficiency_of(recent) if rank.attempt.steps else Efficiency(),
        bus_bandwidth=bus_bandwidths(recent),
        rates=rates_of(rank, slices, recent, now, diagnosis.watts),
        no_mfu=why_no_mfu(rank),
        totals=rank.ledger.totals(),
        findings=diagnosis.findings.current(now),
        pace=pace,
        part=diagnosis.part if pace and is_running else None,
        step_number=rank.step_number,
        host=rank.hello.host,
        pid=rank.hello.pid,
        coordinates=rank.hello.coordinates,
        gpu_model=rank.hello.gpu_model,
        card=rank.card,
        setup=rank.setup,
        pause=rank.pause,
        bye=rank.bye,
        phase=rank.heartbeat.phase if is_running else rank.phase,
        idle_seconds=now - rank.moved_at if is_running else None,
        stands_still=rank.stands_still and is_running,
        is_stalled=diagnosis.is_stalled and is_running and not rank.pause,
        is_silent=diagnosis.is_silent and is_running,
        host_memory_bytes=rank.host.latest.memory_bytes if rank.status == "running" else None,
        is_waiting=rank.is_waiting if is_running else None,
        is_stopped=rank.is_stopped,
        progress=_progress(rank) if is_running else None,
        peer_error_seconds=now - end.at
        if (end := rank.ending) and end.is_fault and end.may_be_echo
        else None,
    )


def _progress(rank: Rank) -> document.Progress | None:
    total, last = rank.setup.total_steps, rank.setup.last_step
    if not total or last is None or not 0 <= (left := last - rank.attempt.steps) <= total:
        return None
    steady = rank.steady
    is_moving = steady.steps and not (rank.stands_still or rank.pause)
    return document.Progress(total - left, total, left * steady.seconds / steady.steps if is_moving else None)


def with_reported(measured: tuple[GpuReading, ...], registry: Registry) -> tuple[GpuReading, ...]:
    """Adds what trainers report. For a GPU that NVML sees, that is the bandwidth alone."""
    gpus = {gpu.identity.uuid: gpu for gpu in measured}
    for name, device in registry.devices.items():
        gpu = gpus.get(name) or GpuReading(GpuIdentity(name), True, "reported", device.sample)
        megabytes = device.sample.communication_bandwidth_mb_s
        if gpu.up and megabytes is not None:
            gpu = replace(gpu, bandwidth={**gpu.bandwidth, ("reported", "both"): megabytes * 1e6})
        gpus[name] = gpu
    return tuple(gpus.values())

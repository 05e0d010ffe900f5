"""What the daemon and a report drive."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import MappingProxyType

from stepwatch.config import Config
from stepwatch.devices.reading import DeviceSnapshot, GpuReading
from stepwatch.engine.conversation import Conversation
from stepwatch.engine.diagnosis.diagnoser import Diagnoser
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.hysteresis import RAISE_AFTER
from stepwatch.engine.excerpt import Timed, excerpt_of
from stepwatch.engine.job_status import summary_of
from stepwatch.engine.refusals import Refusals
from stepwatch.engine.snapshot import (
    Health,
    Snapshot,
    Summary,
    announced_holders,
    view_job,
    with_reported,
)
from stepwatch.engine.state.budget import UNLIMITED, Budget
from stepwatch.engine.state.job import Job
from stepwatch.engine.state.rank import Peer, Rank
from stepwatch.engine.state.registry import Clock, Registry
from stepwatch.engine.state.trials import split_name
from stepwatch.holders.holder import Holders, with_announced
from stepwatch.wire.messages import Bye

MAX_SUMMARIES, SUMMARY_SECONDS = 32, 7 * 86400
NO_DEVICES = DeviceSnapshot()
NO_HOLDERS: Holders = MappingProxyType({})


class Engine:
    def __init__(self, config: Config, clock: Clock, budget: Budget = UNLIMITED) -> None:
        self.clock, self._started = clock, clock.timestamp()
        self.refusals = Refusals(clock.now)
        self._registry = Registry(config, clock, budget)
        self._diagnoser = Diagnoser(self._registry)
        self._summaries: dict[str, tuple[float, Summary]] = {}  # by job, the oldest first, with its time

    @property
    def config(self) -> Config:
        return self._registry.config

    @property
    def tick_seconds(self) -> float:
        """How often a live engine should tick."""
        return min(1.0, max(0.05, RAISE_AFTER * self.config.window_seconds))

    def configure(self, config: Config) -> None:
        self._registry.configure(config)

    def judge_from(self, at: float | None) -> None:
        """Has the rounds judge the steps after `at` as one stretch. With None, they judge the window."""
        self._diagnoser.stretch_began = at

    def connect(self, peer: Peer, token: str | None = None, job: str | None = None) -> Conversation:
        """A hello must carry `token`, if given. `job` overrides the name that a hello gives."""
        return Conversation(
            self._registry, self.refusals, self._diagnoser.judge_before_restart, peer, token, job
        )

    def tick(self, devices: DeviceSnapshot = NO_DEVICES) -> Iterator[None]:
        """One round. It yields between pieces of work, so that its caller can serve sockets."""
        self._expire(devices)
        yield from self._diagnoser.examine(devices)

    def settle(self, devices: DeviceSnapshot = NO_DEVICES) -> None:
        """A tick's bookkeeping alone, so that a snapshot between ticks has times that match its steps."""
        self._expire(devices)
        gpus = _by_uuid(devices)
        for job in self._registry.jobs.values():
            self._diagnoser.settle(job, gpus)

    def conclude(self) -> None:
        """Nothing more will come: gives every job its last verdict, on what it has sent."""
        for job in self._registry.jobs.values():
            self._diagnoser.conclude(job)

    def snapshot(
        self,
        devices: DeviceSnapshot = NO_DEVICES,
        holders: Holders = NO_HOLDERS,
        health: Health | None = None,
        whole_run: bool = False,
    ) -> Snapshot:
        """Changes nothing. With `whole_run`, live jobs too are seen over their whole run."""
        registry, gpus = self._registry, _by_uuid(devices)
        # A listed job stands for itself only until one runs under its name, as `train-42` does for `train`.
        running = {job.config.name for job in registry.jobs.values() if job.ranks}
        jobs = (job for _, job in sorted(registry.jobs.items()) if job.ranks or job.name not in running)
        return Snapshot(
            devices=replace(devices, gpus=with_reported(devices.gpus, registry)),
            holders=with_announced(holders, announced_holders(registry)),
            jobs=tuple(view_job(job, registry, self._diagnoser, gpus, whole_run) for job in jobs),
            health=health or Health(dict(self.refusals.counts)),
            config=self.config,
            timestamp=self.clock.timestamp(),
            started=self._started,
            rule_failures=dict(self._diagnoser.failures.counts),
            summaries=tuple(summary for _, summary in self._summaries.values()),
        )

    def findings(self) -> Iterator[tuple[str, int, Finding]]:
        """Every finding that holds or has held, with its job and rank. It costs far less than a snapshot."""
        now = self.clock.now()
        for job in self._registry.jobs.values():
            for rank in job.ranks.values():
                held = self._diagnoser.of(rank).findings
                yield from (
                    (job.name, each.rank_when_on(rank.number), each)
                    for each in held.current(now) + held.past()
                )

    def lost_ranks(self) -> list[Rank]:
        return [rank for job in self._registry.jobs.values() for rank in job.ended if rank.status == "lost"]

    def ranks(self) -> Iterator[Rank]:
        return (rank for job in self._registry.jobs.values() for rank in job.ranks.values())

    def amend_ending(self, rank: Rank, bye: Bye | None, by_scheduler: bool) -> None:
        """With what its platform says."""
        self._registry.amend_ending(rank, bye, by_scheduler)

    def excerpts(self, names: Iterable[str]) -> dict[str, list[list[Timed]]]:
        jobs = (self._registry.jobs.get(name) for name in names)
        return {job.name: excerpt_of(job, self.clock.now()) for job in jobs if job and job.ranks}

    def _expire(self, devices: DeviceSnapshot) -> None:
        now, summaries = self.clock.now(), self._summaries

        def summarise(job: Job) -> None:
            self._diagnoser.conclude(job)
            view = view_job(job, self._registry, self._diagnoser, _by_uuid(devices), whole_run=True)
            summaries.pop(job.name, None)
            summaries[job.name] = now, summary_of(view)
            if len(summaries) > MAX_SUMMARIES:
                trials = (name for name in summaries if split_name(name)[1] > 1)  # a sweep makes way first
                del summaries[next(trials, next(iter(summaries)))]

        self._registry.expire(summarise)
        for name in [name for name, (at, _) in summaries.items() if at < now - SUMMARY_SECONDS]:
            del summaries[name]


def _by_uuid(devices: DeviceSnapshot) -> dict[str, GpuReading]:
    return {gpu.identity.uuid: gpu for gpu in devices.gpus}

"""Every job on this node: who belongs where, and when they are forgotten."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from stepwatch.config import Config
from stepwatch.engine.state.budget import Budget, WindowShare
from stepwatch.engine.state.description import Description
from stepwatch.engine.state.job import Job
from stepwatch.engine.state.names import no_room
from stepwatch.engine.state.owner import full_name
from stepwatch.engine.state.quota import Allowance, Quota
from stepwatch.engine.state.rank import Peer, Rank
from stepwatch.engine.state.same_name import holder_in, job_for, misplaced_ranks
from stepwatch.engine.state.slices import SliceIndex
from stepwatch.engine.state.trials import split_name, trial_name, trial_number
from stepwatch.engine.state.window import MAX_SLICES
from stepwatch.jobspec import JobConfig
from stepwatch.model import GpuTelemetrySample
from stepwatch.wire.messages import Bye, Hello, RefusedError

MAX_JOBS = 1024  # that have ranks
MAX_RANKS = 8192
MAX_REPORTED_DEVICES = 256
NEW_RANK_BYTES = 256 * 1024  # room for any hello, with its job and its description
# For each user. One prediction takes milliseconds of the event loop.
PREDICTIONS_AT_ONCE, PREDICTIONS_A_SECOND = 16, 10


@dataclass(frozen=True)
class Clock:
    """Durations come from `now`. `timestamp` only labels moments for people."""

    now: Callable[[], float]
    timestamp: Callable[[], float]


@dataclass(frozen=True)
class ReportedDevice:
    sample: GpuTelemetrySample
    user: int | None
    sender: str  # whose quota it counts in
    reported_at: float


@dataclass(eq=False, slots=True)
class Member:
    job: Job
    rank: Rank
    sender: str  # whose quota it counts in
    charged_bytes: int = 0


class Registry:
    def __init__(self, config: Config, clock: Clock, budget: Budget) -> None:
        self.clock = clock
        self._memory = Quota(budget.rank_bytes)
        self._window_share = WindowShare(budget.window_bytes)
        self._unfolded: set[Rank] = set()
        self.jobs: dict[str, Job] = {}
        self.devices: dict[str, ReportedDevice] = {}
        self.slices = SliceIndex()
        self._members: dict[Rank, Member] = {}
        self._ended: dict[Member, None] = {}  # oldest first
        self._job_quota = Quota(MAX_JOBS)
        self._rank_quota = Quota(budget.ranks or MAX_RANKS)
        self._device_quota = Quota(MAX_REPORTED_DEVICES)
        self._allowances: dict[int | None, Allowance] = {}  # by user
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self._listed = {job.name: job for job in config.jobs}
        self.jobs = {name: job for name, job in self.jobs.items() if job.ranks}
        for job in self.jobs.values():
            job.configure(self._config_of(job.config.name))
            job.timekeeper.configure(config)
        for name, listed in self._listed.items():
            self.jobs.setdefault(name, Job(name, listed))

    def trial_name(self, hello: Hello, peer: Peer) -> str:
        if hello.trial is None or peer.keeps_name:
            return hello.job
        trials: dict[int, dict[int, Rank]] = {}
        for job in self._sweep_of(hello, peer):
            number = split_name(job.config.name)[1]
            trials[number] = trials[number] | job.ranks if number in trials else job.ranks
        return trial_name(hello.job, trial_number(hello, trials))

    def rivals(self, hello: Hello, peer: Peer) -> list[Peer]:
        """The other connections that hold this rank, under this name or in another trial."""
        jobs = [*self._same_name(hello, peer), *self._sweep_of(hello, peer)]
        holders = dict.fromkeys(holder_in(job, hello) for job in jobs)
        return [holder for holder in holders if holder and holder is not peer]

    def restarted_by(self, hello: Hello, peer: Peer) -> Job | None:
        """The ended job in which this hello begins another attempt."""
        job = job_for(hello, peer, self._same_name(hello, peer))
        rank = job.ranks.get(hello.rank) if job and not job.is_live else None
        return job if rank and (hello.attempt != rank.hello.attempt or rank.is_other_launch(hello)) else None

    def join(self, hello: Hello, description: Description, peer: Peer) -> Member:
        """Finds or makes the rank that a hello speaks for. Raises RefusedError."""
        has_room = self._make_room(peer.sender, NEW_RANK_BYTES)
        job = self._place(hello, peer)
        rank = job.ranks.get(hello.rank)
        if not has_room and (rank is None or job.is_changed_by(description)):
            raise RefusedError("too_many_ranks", str(no_room()))
        if rank and rank.is_same_attempt(hello) and _is_older(hello, rank.hello):
            raise RefusedError("superseded", "this attempt has connected again since")
        if not job.ranks:
            self._found(job, peer)
        job.note_stage(hello)
        job.describe(
            description, fresh=not (rank and rank.hello.attempt == hello.attempt) and not job.is_live
        )
        self._memory.add(job.founder, job.footprint_bytes - job.charged_bytes)
        job.charged_bytes, job.is_summarised = job.footprint_bytes, False
        if rank is None:
            rank = Rank(hello, self.clock.now(), self.clock.timestamp(), self.slices, self._window_share)
            job.ranks[hello.rank], self._members[rank] = rank, Member(job, rank, peer.sender)
            self._rank_quota.add(peer.sender)
        member = self._members[rank]
        self._ended.pop(member, None)
        job.ended.discard(rank)
        job.unjudged.add(rank)
        rank.is_folded = False
        self._unfolded.add(rank)
        self._share_windows()
        for misplaced in misplaced_ranks(hello, job, self._same_name(hello, peer)):
            self._move(self._members[misplaced], member)
        return member

    def leave(self, member: Member, bye: Bye | None) -> None:
        job, rank, now = member.job, member.rank, self.clock.now()
        job.timekeeper.look(rank, now)
        rank.end(bye, now, self.clock.timestamp(), self.config.show_error_messages)
        job.ended.add(rank)
        job.last_ended = rank
        self._ended[member] = None
        self.charge(member)

    def amend_ending(self, rank: Rank, bye: Bye | None = None, by_scheduler: bool = False) -> None:
        """With what was learnt after it had ended."""
        if rank.ending and (member := self._members.get(rank)):
            if bye:
                rank.evidence.hear_bye(bye)
            rank.evidence.is_ended_by_scheduler |= by_scheduler
            rank.judge_ending(self.config.show_error_messages)
            member.job.last_ended = rank
            self.charge(member)

    def fits(self, member: Member) -> bool:
        """Charges a live rank for what it has grown by, if there is room once ended ranks have made way."""
        if has_room := self._make_room(member.sender, member.rank.footprint_bytes - member.charged_bytes):
            self.charge(member)
        return has_room

    def charge(self, member: Member) -> None:
        size = member.rank.footprint_bytes
        self._memory.add(member.sender, size - member.charged_bytes)
        member.charged_bytes = size

    def fold(self, rank: Rank) -> bool:
        """An ended rank keeps its window in case it returns, until that is stale or memory is short."""
        now, length = self.clock.now(), self.config.window_seconds
        if rank.is_folded or (rank.changed_at >= now - length and rank.window.most_slices == MAX_SLICES):
            return False
        rank.fold(now, length)
        self._unfolded.discard(rank)
        self._share_windows()
        self.charge(self._members[rank])
        return True

    def forget_earlier_run(self, member: Member) -> None:
        """The ranks that only the run before this member's had."""
        newer = member.rank
        for rank in list(member.job.ended):
            if rank.changed_at <= newer.began_at and rank.is_other_launch(newer.hello):
                self._forget(self._members[rank])

    def report_device(self, gpu: str, sample: GpuTelemetrySample, peer: Peer) -> None:
        known = self.devices.get(gpu)
        if known is None:
            if not self._device_quota.admits(peer.sender):
                raise RefusedError("too_many_devices", f"trainers may report {MAX_REPORTED_DEVICES} devices")
            self._device_quota.add(peer.sender)
        elif known.user != peer.user:
            raise RefusedError("forbidden", "another user reports this device")
        self.devices[gpu] = ReportedDevice(sample, peer.user, (known or peer).sender, self.clock.now())

    def expire(self, summarise: Callable[[Job], None]) -> None:
        """`summarise` gets each ended job while it still has its ranks."""
        now = self.clock.now()
        ended_before = now - self.config.forget_after_seconds
        kept_since = functools.cache(functools.partial(_kept_since, ended_before))
        for member in [*itertools.takewhile(lambda each: each.rank.changed_at <= ended_before, self._ended)]:
            if member.rank.status == "lost" and kept_since(member.job) <= member.rank.changed_at:
                continue  # for as long as the ranks that ran beside it
            if not member.job.is_live and not member.job.is_summarised:
                member.job.is_summarised = True
                summarise(member.job)
            self._forget(member)
        for gpu, device in list(self.devices.items()):
            if device.reported_at < now - self.config.window_seconds:
                self._device_quota.add(self.devices.pop(gpu).sender, -1)
        self._share_windows()

    def _config_of(self, name: str) -> JobConfig:
        """A sweep's keys are those of each of its trials."""
        listed = self._listed.get(name) or self._listed.get(split_name(name)[0])
        return replace(listed, name=name) if listed else JobConfig(name=name)

    def _sweep_of(self, hello: Hello, peer: Peer) -> Iterator[Job]:
        """The trials of the same command, by a hello that has not been given its trial's name yet."""
        for job in self.jobs.values() if hello.trial else ():
            if job.user == peer.user and job.ranks and job.config.name.startswith(hello.job):
                trial = (job.ranks.get(hello.rank) or next(iter(job.ranks.values()))).hello.trial
                is_same = trial and hello.trial and trial.sweep == hello.trial.sweep
                if is_same and split_name(job.config.name)[0] == hello.job:
                    yield job

    def _same_name(self, hello: Hello, peer: Peer) -> list[Job]:
        """A job stays its user's until it is forgotten, so that nobody else can slip in during a restart."""
        claimed = _claimed_name(hello, peer)
        named = (
            job for job in self.jobs.values() if (job.claimed_name, job.config.name) == (claimed, hello.job)
        )
        return [job for job in named if job.user == peer.user or not job.ranks]

    def _place(self, hello: Hello, peer: Peer) -> Job:
        """A job that has room for the rank. At a limit, what has ended makes way."""
        while True:
            job = job_for(hello, peer, self._same_name(hello, peer)) or self._new_job(hello, peer)
            if not job.ranks and not self._job_quota.admits(peer.sender):
                self._forget_a_job(peer.sender)
            elif hello.rank not in job.ranks and not self._rank_quota.admits(peer.sender):
                if (oldest := next(self._expendable(peer.sender), None)) is None:
                    raise RefusedError("too_many_ranks", f"a daemon follows {MAX_RANKS} ranks")
                self._forget(oldest)
            else:
                return job

    def _make_room(self, sender: str, size: int) -> bool:
        while size > 0 and not self._memory.admits(sender, size):
            if (oldest := next(self._expendable(sender), None)) is None:
                return False
            self._forget(oldest)
        return True

    def _share_windows(self) -> None:
        before = self._window_share.bytes
        self._window_share.plan_for(len(self._unfolded))
        if self._window_share.bytes != before:
            for rank in self._unfolded:
                rank.fit_window()

    def _new_job(self, hello: Hello, peer: Peer) -> Job:
        """Of the name that it claims or, when that is taken, `name~2`, `name~3` and so on."""
        name = _claimed_name(hello, peer)
        names = itertools.chain([name], (f"{name}~{number}" for number in itertools.count(2)))
        return Job(next(each for each in names if each not in self.jobs), self._config_of(hello.job), name)

    def _found(self, job: Job, peer: Peer) -> None:
        self.jobs[job.name] = job
        self._job_quota.add(peer.sender)
        job.timekeeper.configure(self.config)
        job.user, job.founder = peer.user, peer.sender
        unused = Allowance(PREDICTIONS_AT_ONCE, PREDICTIONS_A_SECOND, self.clock.now)
        job.predictions = self._allowances.setdefault(peer.user, unused)

    def _move(self, member: Member, to_join: Member) -> None:
        home, number = to_join.job, member.rank.number
        if occupant := home.ranks.get(number):
            if occupant.peer:
                return
            self._forget(self._members[occupant])
        member.job.remove(member.rank)
        home.ranks[number] = member.rank
        home.unjudged.add(member.rank)
        member.job = home

    def _expendable(self, sender: str) -> Iterator[Member]:
        """Ended ranks, with the sender's own first."""
        yield from (member for member in self._ended if member.sender == sender)
        yield from self._ended

    def _forget_a_job(self, sender: str) -> None:
        live = set()
        for member in self._expendable(sender):
            if member.job not in live and not member.job.is_live:
                for rank in list(member.job.ranks.values()):
                    self._forget(self._members[rank])
                return
            live.add(member.job)
        raise RefusedError("too_many_jobs", f"a daemon follows {MAX_JOBS} jobs")

    def _forget(self, member: Member) -> None:
        job = member.job
        del self._members[member.rank], self._ended[member]
        job.remove(member.rank)
        self._unfolded.discard(member.rank)
        self._memory.add(member.sender, -member.charged_bytes)
        self._rank_quota.add(member.sender, -1)
        if job.ranks:
            return
        self._job_quota.add(job.founder, -1)
        self._memory.add(job.founder, -job.charged_bytes)
        del self.jobs[job.name]
        if job.name in self._listed:
            self.jobs[job.name] = Job(job.name, self._listed[job.name])


def _kept_since(ended_before: float, job: Job) -> float:
    """When the oldest began, of its ranks that are not yet due to be forgotten."""
    kept = (rank for rank in job.ranks.values() if rank.alive_until(math.inf) > ended_before)
    return min((rank.began_at for rank in kept), default=math.inf)


def _claimed_name(hello: Hello, peer: Peer) -> str:
    return hello.job if peer.keeps_name else full_name(hello)


def _is_older(hello: Hello, other: Hello) -> bool:
    if hello.elapsed_seconds is None or other.elapsed_seconds is None:
        return False
    return hello.elapsed_seconds < other.elapsed_seconds

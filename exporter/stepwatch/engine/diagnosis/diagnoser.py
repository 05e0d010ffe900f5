"""Puts every job before the rules, and remembers between rounds what they need.

A job gets a round each tick, and a last verdict when it ends. That one waits for nothing, so that short runs
are judged too. After it, only the findings that outlast a job are looked for.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from stepwatch.devices.reading import DeviceSnapshot, GpuReading
from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis.analysis.gpu_histories import GpuHistories
from stepwatch.engine.diagnosis.analysis.history import History
from stepwatch.engine.diagnosis.analysis.pace import (
    Pace,
    WaitOf,
    best_measure,
    exposed_wait,
    is_measured,
    pace_of,
)
from stepwatch.engine.diagnosis.analysis.steady import Steady, steady_steps
from stepwatch.engine.diagnosis.analysis.waits import Waits, waits_of
from stepwatch.engine.diagnosis.blame import blame_waits, share_failure_to_learn
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.failures import Failures
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.hangs import standstill
from stepwatch.engine.diagnosis.hangs.suspects import silent_ranks
from stepwatch.engine.diagnosis.hysteresis import HeldFindings
from stepwatch.engine.diagnosis.partial import RankPart, parts_of
from stepwatch.engine.diagnosis.rules import JOB_RULES, RANK_RULES
from stepwatch.engine.diagnosis.slow_lines import with_hot_line
from stepwatch.engine.state.budget import BLOCKS_A_SLICE
from stepwatch.engine.state.job import Job
from stepwatch.engine.state.rank import Moment, Rank
from stepwatch.engine.state.registry import Registry

# After the daemon itself was paused, one round may run before the sockets are read.
STALLED_ROUNDS = 2
USUAL_SPEED = 1.1  # of the usual step, up to which its lines are the usual ones
GROUNDWORK = (
    "gpu_readings",
    "prediction",
    "steady_steps",
    "pace",
    "stalls",
    "accounts",
    "slow_lines",
    "dates",
)


@dataclass
class RankDiagnosis:
    """What the rounds so far have shown of one rank's run."""

    run_number: int
    findings: HeldFindings = field(default_factory=HeldFindings)
    history: History = field(default_factory=History)
    subject: object = None  # the attempt and the job keys that `history` is about
    pace: Pace | None = None
    part: RankPart | None = None  # of a job that spans nodes
    standing_rounds: int = 0
    stalled_rounds: int = 0  # past the hang limit
    stalled_since: float | None = None
    is_silent: bool = False  # stalled on a GPU, and its last heartbeat is stale
    watts: float | None = None  # its share of its GPU's mean power
    ended_in_hang_of: int | None = None

    @property
    def is_stalled(self) -> bool:
        return self.stalled_rounds >= STALLED_ROUNDS


class _Found:
    """What the rules have found in one round. The facts show it to them, for reading only."""

    def __init__(self, ranks: Iterable[Rank]) -> None:
        self.by_rank: dict[int, dict[Cause, Finding]] = {rank.number: {} for rank in ranks}
        self.causes: set[Cause] = set()
        self.in_turn: set[Cause] = set()

    def add(self, number: int, finding: Finding) -> None:
        self.by_rank[number][finding.cause] = finding
        self.causes.add(finding.cause)
        if finding.is_in_turn:
            self.in_turn.add(finding.cause)


class Diagnoser:
    def __init__(self, registry: Registry) -> None:
        self.failures = Failures((*JOB_RULES, *RANK_RULES, *GROUNDWORK))
        self._attempt = self.failures.attempt
        self._registry = registry
        self._diagnoses: WeakKeyDictionary[Rank, RankDiagnosis] = WeakKeyDictionary()
        self._gpus = GpuHistories(registry)
        self.stretch_began: float | None = None

    def of(self, rank: Rank) -> RankDiagnosis:
        known = self._diagnoses.get(rank)
        return known if known and known.run_number == rank.run_number else RankDiagnosis(rank.run_number)

    def examine(self, devices: DeviceSnapshot) -> Iterator[None]:
        """One round. It yields between pieces of work, so that its caller can serve sockets."""
        self._attempt("gpu_readings", self._gpus.follow, devices)
        for job in list(self._registry.jobs.values()):
            self.judge_if_ended(job)
            endings = job.endings
            for _ in self._judge(job, list(job.ranks.values()), is_last=False):
                yield
                if job.endings != endings:  # it has had its last verdict meanwhile
                    break
            for rank in job.ended - job.unjudged:
                if self._registry.fold(rank):
                    self.of(rank).history = History()

    def settle(self, job: Job, gpus: Mapping[str, GpuReading]) -> None:
        """Predicts and books, with no round."""
        self._attempt("prediction", job.predict)
        self.judge_if_ended(job)
        for rank in job.ranks.values():
            self._attempt("accounts", job.settle, rank, gpus.get(rank.gpu or ""), self._registry.clock.now())

    def judge_if_ended(self, job: Job) -> None:
        job.weigh_endings()
        if job.is_live or not job.unjudged:
            return
        ranks = sorted(job.unjudged, key=lambda rank: rank.number)
        self._judge_last(job, ranks, may_reconnect=True)
        for rank in ranks:
            self.of(rank).findings.close(Moment(rank.changed_at, rank.changed_timestamp))
        job.unjudged.clear()
        job.endings += 1

    def judge_before_restart(self, job: Job) -> None:
        """A failure is on record, however soon the job starts again."""
        if ranks := sorted(job.unjudged, key=lambda rank: rank.number):
            self.judge_if_ended(job)
            self._judge_last(job, ranks, may_reconnect=False)

    def conclude(self, job: Job) -> None:
        self.judge_if_ended(job)
        self._judge_last(job, list(job.ranks.values()), may_reconnect=False)

    def _judge_last(self, job: Job, ranks: list[Rank], may_reconnect: bool) -> None:
        for _ in self._judge(job, ranks, is_last=True, may_reconnect=may_reconnect):
            pass

    def _judge(
        self, job: Job, ranks: list[Rank], is_last: bool, may_reconnect: bool = True
    ) -> Iterator[None]:
        self._attempt("prediction", job.predict)
        found, launch, by_rank = _Found(ranks), _latest_launch(ranks), {}
        excused_until = self._attempt("stalls", standstill.excused_until, launch) or -math.inf
        for rank in ranks:
            by_rank[rank.number] = self._gather(job, rank, found, excused_until, is_last)
            yield
        in_launch = {rank.number: by_rank[rank.number] for rank in launch}
        whole = JobFacts(in_launch, by_rank, job.expectation.spec.world_size, found.causes, found.in_turn)
        wait_of = self._attempt("pace", best_measure, [f.steady for f in in_launch.values() if f.steady])
        paces, latest_paces = {}, {}
        for number, facts in in_launch.items():
            if wait_of and facts.rank in job.unjudged:
                if both := self._attempt("pace", self._measure_pace, facts, wait_of):
                    paces[number], latest_paces[number] = both
                yield
        whole = replace(whole, paces=paces, latest_paces=latest_paces)
        whole = self._attempt("stalls", self._with_stalls, whole, is_last) or whole
        if wait_of is exposed_wait and whole.is_whole:
            whole = replace(whole, waits=self._attempt("pace", _split_waits, whole))
        elif wait_of is exposed_wait:
            self._attempt("pace", self._measure_parts, whole)
        yield from self._run_rules(whole, found)
        clock = self._registry.clock
        self._attempt("accounts", blame_waits, whole)
        self._attempt("accounts", share_failure_to_learn, whole)
        hung = _hung_ranks(whole)
        for facts in by_rank.values():
            now = Moment(facts.now, clock.timestamp() - (clock.now() - facts.now))
            if is_last:
                self._raise_at_once(facts, now, may_reconnect)
            else:
                is_stretch = self.stretch_began is not None and facts.steady is not None
                self._attempt("dates", self.of(facts.rank).findings.update, facts, now, is_stretch)
            if facts.rank.number in hung:
                job.timekeeper.look(facts.rank, clock.now(), is_proven=True)
            gpu = facts.gpu.reading if facts.gpu else None
            self._attempt("accounts", job.settle, facts.rank, gpu, clock.now())
            yield

    def _run_rules(self, job: JobFacts, found: _Found) -> Iterator[None]:
        def add(facts: RankFacts, finding: Finding) -> None:
            finding = self._attempt("slow_lines", with_hot_line, finding, facts, job) or finding
            if finding.gain and not CAUSES[finding.cause].is_between_steps:
                finding = replace(finding, gain=finding.gain * facts.rank.share_in_steps)
            found.add(facts.rank.number, finding)

        for cause, job_rule in JOB_RULES.items():
            if not _is_hidden(cause, job.found, job.held):
                for number, finding in (self._attempt(cause, job_rule, job) or {}).items():
                    add(job.all_ranks[number], finding)
        self._note_ends_in_a_hang(job)
        for facts in job.all_ranks.values():
            for cause, rank_rule in RANK_RULES.items():
                is_hidden = _is_hidden(cause, facts.found.keys(), job.held)
                if not is_hidden and (own := self._attempt(cause, rank_rule, facts, job)):
                    add(facts, own)
            yield

    def _gather(self, job: Job, rank: Rank, found: _Found, excused_until: float, is_last: bool) -> RankFacts:
        diagnosis = self._diagnoses[rank] = self.of(rank)
        if diagnosis.subject != (subject := (rank.window, job.expectation.spec)):
            diagnosis.subject, diagnosis.history = subject, History()
        if rank.peer:
            diagnosis.watts = self._gpus.watts_of(rank)
        now, config, steady, remedy = self._registry.clock.now(), self._registry.config, None, None
        if rank in job.unjudged:
            steady = self._attempt("steady_steps", self._read_window, rank, now, is_last)
        if rank.out_of_memory:
            remedy = self._attempt("prediction", job.remedy, rank, self._gpus.reading_of(rank))
        return RankFacts(
            rank,
            now,
            config,
            job.expectation,
            diagnosis.history,
            self._gpus.of(rank),
            diagnosis.findings.held,
            found.by_rank[rank.number],
            is_training=is_last or rank.status == "running",
            steady=steady,
            latest=steady and steady.latest(config.window_seconds / 2),
            excused_until=excused_until,
            remedy=remedy,
            ended_in_hang_of=diagnosis.ended_in_hang_of,
        )

    def _read_window(self, rank: Rank, now: float, is_last: bool) -> Steady | None:
        history, gpu = self.of(rank).history, self._gpus.of(rank)
        length = self._registry.config.window_seconds
        if steady := steady_steps(rank.window, now, length, is_last, self.stretch_began):
            most_blocks = BLOCKS_A_SLICE * rank.window.most_slices
            if self.stretch_began is None:
                history.follow(steady, length, bool(gpu and gpu.throttle), most_blocks)
            else:
                history.follow_stretch(steady, length, "slowdown" in self.of(rank).findings.held, most_blocks)
            usual, newest = history.usual, steady.slices[-1]
            is_usual = usual is None or newest.training_seconds <= USUAL_SPEED * usual.step * newest.steps
            if rank.lines.seconds and is_usual:
                history.usual_lines = rank.lines.shares()
        return steady

    def _note_ends_in_a_hang(self, job: JobFacts) -> None:
        hung = job.hung_rank
        for facts in job.all_ranks.values():
            if facts.rank.peer or hung is not None:
                self.of(facts.rank).ended_in_hang_of = None if facts.rank.peer else hung

    def _measure_pace(self, facts: RankFacts, wait_of: WaitOf) -> tuple[Pace, Pace] | None:
        """Over the window, and over its newer half."""
        diagnosis = self.of(facts.rank)
        diagnosis.pace = diagnosis.part = None
        if not facts.steady or not facts.latest:
            return None
        pace = pace_of(facts.steady, wait_of)
        facts.history.delays.follow(facts.steady, wait_of)
        diagnosis.pace = pace if is_measured(facts.steady, wait_of) else None
        return pace, pace_of(facts.latest, wait_of)

    def _measure_parts(self, job: JobFacts) -> None:
        for number, part in parts_of(job):
            self.of(job.ranks[number].rank).part = part

    def _with_stalls(self, job: JobFacts, is_last: bool) -> JobFacts:
        stalled, standing = set(), []
        for number, facts in job.all_ranks.items():
            diagnosis = self.of(facts.rank)
            rank, rounds = facts.rank, STALLED_ROUNDS if is_last else 1
            if rank.status == "running" and (not rank.is_warming_up or rank.heartbeat.phase == "data"):
                facts.history.follow_pause(standstill.place_of(rank), facts.still_seconds)
            is_standing = facts.still_seconds > standstill.least_limit(facts)
            diagnosis.standing_rounds = (diagnosis.standing_rounds + rounds) * is_standing
            diagnosis.stalled_rounds = (diagnosis.stalled_rounds + rounds) * standstill.is_stalled(facts)
            if diagnosis.standing_rounds >= STALLED_ROUNDS:
                standing.append(facts)
            if diagnosis.is_stalled:
                stalled.add(number)
            _note_pause(diagnosis, facts.rank)
        silent = silent_ranks([job.ranks[number].rank for number in stalled], self._registry.clock.now())
        for facts in job.all_ranks.values():
            self.of(facts.rank).is_silent = facts.rank in silent and facts.rank.gpu is not None
        if stalled and standstill.is_excused(job, stalled, self._registry.config.hang_after_seconds):
            stalled = set()
        return replace(job, standing=tuple(standing), stalled=stalled)

    def _raise_at_once(self, facts: RankFacts, now: Moment, may_reconnect: bool) -> None:
        for finding in facts.found.values():
            if not (may_reconnect and finding.is_provisional):
                self._attempt("dates", self.of(facts.rank).findings.raise_now, finding, facts, now)


def _is_hidden(cause: Cause, found: Set[Cause], held: Set[Cause]) -> bool:
    row = CAUSES[cause]
    return not (found.isdisjoint(row.hidden_by) and held.isdisjoint(row.hidden_while))


def _hung_ranks(job: JobFacts) -> Set[int]:
    """A finding also settles it for the first step, which has no usual length to go by."""
    has_stopped = any(CAUSES[cause].is_stop for cause in job.found)
    return job.stalled | {f.rank.number for f in job.standing if has_stopped and not f.rank.attempt.steps}


def _note_pause(diagnosis: RankDiagnosis, rank: Rank) -> None:
    """Remembers a stall from which the same attempt went on."""
    since = diagnosis.stalled_since
    diagnosis.stalled_since = rank.moved_at if diagnosis.is_stalled else None
    if since is None or diagnosis.is_stalled or rank.status != "running":
        return
    if rank.began_at <= since < rank.moved_at and rank.resumed_at < since:
        pauses = diagnosis.history.pauses
        pauses[:] = [*pauses, rank.moved_at - since][-standstill.PAUSES_KEPT :]


def _split_waits(job: JobFacts) -> Waits | None:
    if job.stages and len(job.paces) >= max(job.world_size, len(job.ranks)):
        busiest = max(job.stages.values(), key=lambda stage: job.paces[stage.usual].work)
        ranks = [job.ranks[number] for number in busiest.ranks]
        steadies = [facts.steady for facts in ranks if facts.steady]
        return waits_of(steadies, ranks[0].expectation.spec, job.stage_count)
    return None


def _latest_launch(ranks: list[Rank]) -> list[Rank]:
    """Without ranks that ended before any of those now running began."""
    began = min((rank.began_at for rank in ranks if rank.peer), default=-math.inf)
    return [rank for rank in ranks if rank.peer or rank.changed_at >= began]

"""Puts every job before the rules, and remembers between rounds what they need.

A job gets a round each tick, and a last verdict when it ends. That one waits for nothing, so that short runs
are judged too. After it, only the findings that outlast a job are looked for.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from stepwatch.devices.reading import DeviceSnapshot, GpuReading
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
from stepwatch.engine.diagnosis.analysis.steady import steady_steps
from stepwatch.engine.diagnosis.analysis.waits import waits_of
from stepwatch.engine.diagnosis.blame import blame_waits, share_failure_to_learn
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.failures import Failures
from stepwatch.engine.diagnosis.finding import CRITICAL, OUTLASTS_ITS_JOB
from stepwatch.engine.diagnosis.hangs import standstill
from stepwatch.engine.diagnosis.hangs.suspects import silent_ranks
from stepwatch.engine.diagnosis.hysteresis import RAISE_AFTER, HeldFindings
from stepwatch.engine.diagnosis.partial import RankPart, parts_of
from stepwatch.engine.diagnosis.rules import JOB_RULES, RANK_RULES
from stepwatch.engine.diagnosis.slow_lines import name_lines
from stepwatch.engine.state.budget import BLOCKS_A_SLICE
from stepwatch.engine.state.job import Job
from stepwatch.engine.state.rank import Moment, Rank
from stepwatch.engine.state.registry import Registry

# After the daemon itself was paused, one round may run before the sockets are read.
STALLED_ROUNDS = 2
USUAL_SPEED = 1.1  # of the usual step, up to which its lines are the usual ones
GROUNDWORK = ("gpu_readings", "prediction", "steady_steps", "pace", "stalls", "accounts", "slow_lines")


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


class Diagnoser:
    def __init__(self, registry: Registry) -> None:
        self.failures = Failures((*JOB_RULES, *RANK_RULES, *GROUNDWORK))
        self._attempt = self.failures.attempt
        self._registry = registry
        self._diagnoses: WeakKeyDictionary[Rank, RankDiagnosis] = WeakKeyDictionary()
        self._gpus = GpuHistories(registry)

    @property
    def interval_seconds(self) -> float:
        return min(1.0, max(0.05, RAISE_AFTER * self._registry.config.window_seconds))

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
            self._attempt("accounts", job.settle, rank, gpus.get(rank.gpu or ""))

    def judge_if_ended(self, job: Job) -> None:
        if job.is_live or not job.unjudged:
            return
        ranks = sorted(job.unjudged, key=lambda rank: rank.number)
        self._judge_last(job, ranks, may_reconnect=True)
        for rank in ranks:
            self.of(rank).findings.close(OUTLASTS_ITS_JOB, Moment(rank.changed_at, rank.changed_timestamp))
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
        by_rank = {}
        for rank in ranks:
            by_rank[rank.number] = self._gather_facts(job, rank, is_last)
            yield
        whole = JobFacts(_latest_launch(by_rank), by_rank, job.expectation.spec.world_size)
        wait_of = self._attempt("pace", best_measure, [f.steady for f in whole.ranks.values() if f.steady])
        for facts in whole.ranks.values():
            if wait_of and facts.rank in job.unjudged:
                self._attempt("pace", self._measure_pace, whole, facts, wait_of)
                yield
        if wait_of is exposed_wait:
            self._attempt("pace", _split_waits if whole.is_whole else self._measure_parts, whole)
        self._attempt("stalls", self._find_stalls, whole, is_last)
        for cause, job_rule in JOB_RULES.items():
            if cause == "rank_lost":
                self._note_ends_in_a_hang(by_rank.values())
            for number, finding in (self._attempt(cause, job_rule, whole) or {}).items():
                by_rank[number].found[cause] = finding
                whole.found.add(cause)
        clock = self._registry.clock
        for facts in by_rank.values():
            for cause, rank_rule in RANK_RULES.items():
                if found := self._attempt(cause, rank_rule, facts, whole):
                    facts.found[cause] = found
            yield
        self._attempt("slow_lines", name_lines, whole)
        self._attempt("accounts", blame_waits, whole)
        self._attempt("accounts", share_failure_to_learn, whole)
        for facts in by_rank.values():
            now = Moment(facts.now, clock.timestamp() - (clock.now() - facts.now))
            if is_last:
                self._raise_at_once(facts, now, may_reconnect)
            else:
                self.of(facts.rank).findings.update(facts.found.values(), now, facts.config.window_seconds)
            self._attempt("accounts", job.settle, facts.rank, facts.gpu.reading if facts.gpu else None)
            yield

    def _gather_facts(self, job: Job, rank: Rank, is_last: bool) -> RankFacts:
        diagnosis = self._diagnoses[rank] = self.of(rank)
        if diagnosis.subject != (subject := (rank.window, job.expectation.spec)):
            diagnosis.subject, diagnosis.history = subject, History()
        if rank.peer:
            diagnosis.watts = self._gpus.watts_of(rank)
        facts = RankFacts(
            rank,
            self._registry.clock.now(),
            self._registry.config,
            job.expectation,
            diagnosis.history,
            self._gpus.of(rank),
            diagnosis.findings.held,
            is_training=is_last or rank.status == "running",
        )
        if rank in job.unjudged:
            self._attempt("steady_steps", _read_window, facts, is_last)
        if rank.out_of_memory:
            facts.remedy = (
                self._attempt("prediction", job.remedy, rank, facts.gpu.reading if facts.gpu else None) or ""
            )
        return facts

    def _note_ends_in_a_hang(self, ranks: Iterable[RankFacts]) -> None:
        ranks = list(ranks)
        if all(facts.rank.peer for facts in ranks):
            hung = None
        else:
            hung = next((n for facts in ranks if (n := self._hung_rank(facts)) is not None), None)
        for facts in ranks:
            diagnosis = self.of(facts.rank)
            if facts.rank.peer or hung is not None:
                diagnosis.ended_in_hang_of = None if facts.rank.peer else hung
            facts.ended_in_hang_of = diagnosis.ended_in_hang_of

    def _hung_rank(self, facts: RankFacts) -> int | None:
        findings = *facts.found.values(), *self.of(facts.rank).findings.current(facts.now)
        stops = (each for each in findings if each.cause in ("hang", "stall"))
        return next((each.rank_when_on(facts.rank.number) for each in stops), None)

    def _measure_pace(self, job: JobFacts, facts: RankFacts, wait_of: WaitOf) -> None:
        diagnosis, number = self.of(facts.rank), facts.rank.number
        diagnosis.pace = diagnosis.part = None
        if facts.steady and facts.latest:
            pace, latest = pace_of(facts.steady, wait_of), pace_of(facts.latest, wait_of)
            facts.history.delays.follow(facts.steady, wait_of)
            job.paces[number], job.latest_paces[number] = pace, latest
            diagnosis.pace = pace if is_measured(facts.steady, wait_of) else None

    def _measure_parts(self, job: JobFacts) -> None:
        for number, part in parts_of(job):
            self.of(job.ranks[number].rank).part = part

    def _find_stalls(self, job: JobFacts, is_last: bool) -> None:
        stalled, held_until = set(), standstill.held_until(job)
        for number, facts in job.all_ranks.items():
            diagnosis = self.of(facts.rank)
            rank, rounds = facts.rank, STALLED_ROUNDS if is_last else 1
            if rank.status == "running":
                facts.still_seconds = facts.now - max(rank.moved_at, held_until)
                if not rank.is_warming_up or rank.heartbeat.phase == "data":
                    facts.history.follow_pause(standstill.place_of(rank), facts.still_seconds)
            is_standing = facts.still_seconds > standstill.least_limit(facts)
            diagnosis.standing_rounds = (diagnosis.standing_rounds + rounds) * is_standing
            diagnosis.stalled_rounds = (diagnosis.stalled_rounds + rounds) * standstill.is_stalled(facts)
            if diagnosis.standing_rounds >= STALLED_ROUNDS:
                job.standing.append(facts)
            if diagnosis.is_stalled:
                stalled.add(number)
            _note_pause(diagnosis, facts.rank)
        silent = silent_ranks([job.ranks[number].rank for number in stalled], self._registry.clock.now())
        for facts in job.all_ranks.values():
            self.of(facts.rank).is_silent = facts.rank in silent and facts.rank.gpu is not None
        if stalled and not standstill.is_excused(job, stalled, self._registry.config.hang_after_seconds):
            job.stalled = stalled
            for facts in map(job.ranks.__getitem__, stalled):
                facts.rank.ledger.book_stall(facts.now - facts.rank.moved_at)
        elif any(facts.rank.pause == "suspended" for facts in job.ranks.values()):
            # Or it would count as compute, in whichever phase the process was stopped.
            for facts in filter(standstill.has_stopped, job.ranks.values()):
                facts.rank.ledger.book_stall(facts.now - facts.rank.moved_at, "other")

    def _raise_at_once(self, facts: RankFacts, now: Moment, may_reconnect: bool) -> None:
        rank = facts.rank
        for cause, finding in facts.found.items():
            since = until = now.at
            if cause == "rank_lost":
                if may_reconnect and not rank.told_of_error:
                    continue
                since = rank.changed_at
            elif cause not in CRITICAL and cause != "stall" and facts.steady:
                since = max(facts.steady.slices[0].started_at, rank.attempt_started.at)
                until = max(since, facts.steady.slices[-1].ended_at)
            first, last = (Moment(at, now.timestamp - (now.at - at)) for at in (since, until))
            self.of(rank).findings.raise_now(finding, first, last)


def _read_window(facts: RankFacts, is_last: bool) -> None:
    window, length = facts.rank.window, facts.config.window_seconds
    if steady := steady_steps(window, facts.now, length, is_last):
        is_throttled = bool(facts.gpu and facts.gpu.throttle)
        facts.history.follow(steady, length, is_throttled, BLOCKS_A_SLICE * window.most_slices)
        facts.steady, facts.latest = steady, steady.latest(length / 2)
        usual, lines = facts.history.usual, facts.rank.lines
        newest = steady.slices[-1]
        if lines.seconds and (
            usual is None or newest.training_seconds <= USUAL_SPEED * usual.step * newest.steps
        ):
            facts.history.usual_lines = lines.shares()


def _note_pause(diagnosis: RankDiagnosis, rank: Rank) -> None:
    """Remembers a stall from which the same attempt went on."""
    since = diagnosis.stalled_since
    diagnosis.stalled_since = rank.moved_at if diagnosis.is_stalled else None
    if since is None or diagnosis.is_stalled or rank.status != "running":
        return
    if rank.began_at <= since < rank.moved_at and rank.resumed_at < since:
        pauses = diagnosis.history.pauses
        pauses[:] = [*pauses, rank.moved_at - since][-standstill.PAUSES_KEPT :]


def _split_waits(job: JobFacts) -> None:
    if job.stages and len(job.paces) >= max(job.world_size, len(job.ranks)):
        busiest = max(job.stages.values(), key=lambda stage: job.paces[stage.usual].work)
        ranks = [job.ranks[number] for number in busiest.ranks]
        steadies = [facts.steady for facts in ranks if facts.steady]
        job.waits = waits_of(steadies, ranks[0].expectation.spec, job.stage_count)


def _latest_launch(by_rank: Mapping[int, RankFacts]) -> dict[int, RankFacts]:
    """Without ranks that ended before any of those now running began."""
    began = min((facts.rank.began_at for facts in by_rank.values() if facts.rank.peer), default=-math.inf)
    return {n: facts for n, facts in by_rank.items() if facts.rank.peer or facts.rank.changed_at >= began}

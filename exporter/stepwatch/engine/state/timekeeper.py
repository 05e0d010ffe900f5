"""Keeps a rank's ledger level with the clock, for the time that its records leave out or get wrong."""

import math

from stepwatch.config import Config
from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.standstills import (
    SILENT_SECONDS,
    Activity,
    Pause,
    longest_phase,
    take_out,
    with_margin,
)
from stepwatch.engine.state.step_totals import BETWEEN_STEPS, StepTotals
from stepwatch.wire.limits import STANDSTILL_SECONDS, USUAL_STEPS
from stepwatch.wire.messages import Step

_WORK_BETWEEN_STEPS = (*BETWEEN_STEPS, "generation", "idle")


class Timekeeper:
    """One for a job, as a rank that waits for a busy peer does not hang."""

    def __init__(self) -> None:
        self._stall_seconds = math.inf
        self._activity = Activity()

    def configure(self, config: Config) -> None:
        self._stall_seconds = min(config.stall_after_seconds, config.hang_after_seconds)

    def look(self, rank: Rank, now: float, is_proven: bool = False) -> float:
        """Call it before whatever may end a standstill. Returns how long that is known to have lasted."""
        activity, still, since = self._activity, rank.standstills.open, rank.moved_at
        if rank.pause == "suspended":
            activity.suspended_at = now
        if now - since <= STANDSTILL_SECONDS or rank.pause == "idle":
            return 0.0
        is_proven |= bool(still and still.proven == "hang" and still.until > since)
        if is_proven or activity.suspended_at > since:
            rank.standstills.note(now, 0.0, now - since, "hang" if is_proven else "other")
            return now - since
        since = max(since, activity.between_steps_at)
        heard = (rank.heartbeat_at or since) - max(since, activity.moved_at)
        silent = now - since if now - rank.heard_at > SILENT_SECONDS else 0.0
        rank.standstills.note(now, heard, silent, None)
        is_overdue = silent > max(self._stall_seconds, USUAL_STEPS * rank.record_seconds)
        return silent if is_overdue else max(0.0, heard)

    def hear(self, rank: Rank, now: float) -> None:
        """After a heartbeat."""
        activity = self._activity
        activity.moved_at = max(activity.moved_at, rank.moved_at)
        if rank.heartbeat.working_phase in _WORK_BETWEEN_STEPS:
            activity.between_steps_at = now
        self.look(rank, now)

    def hang_in(self, rank: Rank, record: Step, now: float) -> dict[str, float]:
        """Books the standstill that a new record holds. A suspension is taken out of it at once."""
        self.look(rank, now)
        if record.seconds > now - rank.changed_at + SILENT_SECONDS:  # from before the rank connected
            rank.standstills.note(now, 0.0, record.seconds, None)
        still = rank.standstills.open
        if still is None:
            return {}
        if record.seconds < still.seconds / 2:  # it is from before, or its trainer has left the time out
            if now - record.seconds > still.until + SILENT_SECONDS:
                self._close_without_record(rank, now - record.seconds)
            return {}
        if record.steps > 1 and not (still.heard or still.proven or rank.ledger.books.open):
            rank.standstills.open = None  # the silence before a sum of steps, as before most of a report's
            return {}
        usual = _usual(rank)
        parts = rank.standstills.held_by(record, usual, self._stall_seconds)
        rank.standstills.open = None
        if parts and still.account == "hang":
            pause = Pause(parts, now, rank.attempt.steps, bool(still.proven))
            _put_back(rank, rank.standstills.judge(pause))
            parts = parts if pause.is_hang else {}
        rank.ledger.close_open(still.account, sum(parts.values()), longest_phase(record, parts))
        rank.ledger.set_aside(parts)
        for collective in (record.collectives or ()) if parts else ():
            collective.seconds = None
        if still.account == "hang":
            return parts
        take_out(record, parts)
        return {}

    def settle(self, rank: Rank, now: float) -> None:
        ledger, attempt, is_running = rank.ledger, rank.attempt, rank.status == "running"
        if rank.status == "finished":
            _put_back(rank, rank.standstills.after_training(attempt.steps))
        if ledger.books.lead_in is None and attempt.steps:
            self._book_lead_in(rank)
        ledger.settle(attempt, rank.warm_up, rank.step_number)
        seconds = self.look(rank, now) if is_running else 0.0
        is_unusual = seconds > rank.standstills.usual_pause_seconds
        rank.stands_still = is_unusual and not rank.pause and self._is_hang(rank, seconds)
        if not is_running:
            self._book_end(rank)
        elif (still := rank.standstills.open) and seconds and (still.proven or rank.stands_still):
            if not still.proven and rank.heartbeat_at is None:
                return  # such a trainer cannot say that it is saving, and a counter takes nothing back
            ledger.book_open({still.account: seconds})

    def _is_hang(self, rank: Rank, seconds: float) -> bool:
        if (still := rank.standstills.open) and still.proven:
            return still.proven == "hang"
        return rank.standstills.is_hang(seconds, _usual(rank), self._stall_seconds)

    def _book_lead_in(self, rank: Rank) -> None:
        """From totals alone, it is not known until when they reach."""
        if rank.is_afresh:
            rank.ledger.books.redo_until = 0
        has_told = rank.heartbeat_at is not None or rank.status != "running"
        until = rank.reported_at or (rank.moved_at if has_told else None)
        still = rank.standstills.open
        if until is not None and not (still and still.proven and still.until <= until):
            seconds = rank.ledger.uncovered(until - rank.run_started.at, rank.attempt)
            rank.ledger.book_lead_in(seconds, "startup" if rank.is_afresh else "restart")

    def _book_end(self, rank: Rank) -> None:
        """It stays open, as a rank whose connection broke may come back with its records."""
        ledger, still = rank.ledger, rank.standstills.open
        rest = max(0.0, ledger.uncovered(rank.changed_at - rank.run_started.at, rank.attempt))
        wanted = {"other" if rank.attempt.steps else "startup" if rank.is_afresh else "restart": rest}
        if still and (
            still.proven == "other" or (rank.status != "finished" and self._is_hang(rank, still.seconds))
        ):
            seconds = min(rest, with_margin(still.seconds, _usual(rank)))
            wanted = dict.fromkeys(wanted, rest - seconds)
            wanted[still.account] = wanted.get(still.account, 0.0) + seconds
        ledger.book_open(wanted)

    def _close_without_record(self, rank: Rank, until: float) -> None:
        still, rank.standstills.open = rank.standstills.open, None
        assert still
        seconds = min(
            still.seconds, max(0.0, rank.ledger.uncovered(until - rank.run_started.at, rank.attempt))
        )
        is_lost = still.proven or rank.standstills.is_hang(seconds, _usual(rank), self._stall_seconds)
        rank.ledger.close_open(still.account, seconds if is_lost else 0.0, "forward")


def _usual(rank: Rank) -> StepTotals | None:
    return rank.window.usual() or (rank.attempt if rank.attempt.steps else None)


def _put_back(rank: Rank, pauses: list[Pause]) -> None:
    for pause in pauses:
        rank.ledger.set_aside(pause.parts, sign=-1)
        for phase, seconds in pause.parts.items():
            rank.ledger.return_to_records("hang", phase, seconds)
        rank.attempt.add(pause.record)
        if pause.after_steps >= rank.attempt.steps:
            rank.unfinished.add(pause.record)

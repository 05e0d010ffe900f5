"""The one watcher that runs the engine for the whole job: it tells, orders the end, and feeds trackers."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Set
from pathlib import Path

import msgspec

from stepwatch.config import Config
from stepwatch.engine.causes import CAUSES
from stepwatch.engine.state.trials import split_name
from stepwatch.launch.watching import Plan
from stepwatch.report.build import config_at
from stepwatch.runs import notes
from stepwatch.status.document import APART_SECONDS, Status
from stepwatch.status.report import EndedFor
from stepwatch.views import findings, messages, trackers
from stepwatch.views.status import status_of
from stepwatch.watcher.doubts import Doubts
from stepwatch.watcher.following import Following
from stepwatch.watcher.outbox import Message

REST_FOR_FIGURES = 200  # times what they took


class Leader:
    def __init__(
        self,
        plan: Plan,
        folder: Path,
        earlier: Set[str],
        log: Callable[[str], None],
        notify: Callable[[Message], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._plan, self._folder, self._log, self._notify, self._clock = plan, folder, log, notify, clock
        self._following = Following(folder, config_at(plan.config) or Config(), earlier, clock)
        self._doubts, self._has_ordered_end = Doubts(self._following), False
        self._holding: set[tuple[str, str]] = set()  # jobs and causes, as are the keys below
        self._told: dict[tuple[str, str], tuple[float, int]] = {}  # from when again, and how often so far
        self._open: set[tuple[str, str]] = set()  # told, and holding ever since
        self._stopped_since: dict[str, float] = {}
        self._figures_due_at = -math.inf

    def poll(self) -> None:
        engine = self._following.engine
        status = functools.cache(lambda: status_of(engine.snapshot()))
        if self._following.poll() and not self._has_ordered_end:
            self._tell(status)
        if self._plan.end_on and not self._has_ordered_end:
            self._consider_ending(status)
        if self._plan.feeds_trackers and self._clock() >= self._figures_due_at:
            began = time.thread_time()
            self._publish(status())
            self._figures_due_at = self._clock() + REST_FOR_FIGURES * (time.thread_time() - began) - 1

    def conclude(self) -> None:
        """What the run's last moments show is still told."""
        self._following.poll(is_last=True)
        self._following.engine.conclude()
        if not self._has_ordered_end:
            self._tell(lambda: status_of(self._following.engine.snapshot()))

    def _tell(self, status: Callable[[], Status]) -> None:
        now, seen = self._clock(), list(self._following.engine.findings())
        self._holding = {(job, each.cause) for job, _, each in seen if each.is_active}
        # A critical one may have come and gone between two looks, as when it ended the job.
        missed = {(job, each.cause) for job, _, each in seen if CAUSES[each.cause].severity == "critical"}
        self._open &= self._holding
        untold = (self._holding - self._open) | {key for key in missed if _kind(key) not in self._told}
        if due := {key for key in untold if now >= self._told.get(_kind(key), (now, 0))[0]}:
            for group in findings.grouped(status().findings):
                if (key := (group.first.job, group.first.cause)) in due:
                    due = {each for each in due if _kind(each) != _kind(key)}
                    self._tell_of(group, status(), now)
        self._tell_of_recovery(now)

    def _tell_of(self, group: findings.FindingGroup, status: Status, now: float) -> None:
        """One that comes and goes is told ever more seldom."""
        key = job, cause = group.first.job, group.first.cause
        times = self._told.get(_kind(key), (now, 0))[1]
        self._told[_kind(key)] = now + APART_SECONDS * 2**times, times + 1
        self._open.add(key)
        self._log(messages.log_lines(group))
        if CAUSES[cause].is_stop and not group.is_past:
            self._stopped_since.setdefault(job, now - group.first.held_seconds)
        if group.first.severity == "critical":
            self._notify(messages.of_finding(group, status, self._folder))

    def _tell_of_recovery(self, now: float) -> None:
        stopped = {job for job, cause in self._holding if CAUSES[cause].is_urgent}
        for job in self._stopped_since.keys() - stopped:
            ranks = [each for each in self._following.live if each.conversation.job == job]
            if not any(each.stands_still(now) or each.is_silent(now) for each in ranks):
                since = self._stopped_since.pop(job)
                if ranks:
                    self._log(messages.goes_on(job, now - since))

    def _consider_ending(self, status: Callable[[], Status]) -> None:
        following = self._following
        live = {each.conversation.job for each in following.live}
        found = {cause: cause for job, cause in self._holding if job in live}
        if "hang" in found:
            found["stall"] = "hang"
        elif "rank_lost" in found and "hang" in self._plan.end_on and self._are_all_stalled():
            found["hang"] = "rank_lost"  # the engine tells of the loss alone, though its peers wait for ever
        if (cause := self._doubts.settled([each for each in self._plan.end_on if each in found])) is None:
            return
        groups = (each for each in findings.grouped(status().findings) if not each.is_past)
        if group := next((g for g in groups if g.first.cause == found[cause] and g.first.job in live), None):
            first, host = group.first, messages.host_of(group.first, status())
            stacks = next((each.stacks for each in group.findings if each.stacks), [])
            ended_for = EndedFor(
                first.cause, first.job, first.rank, host, first.evidence, first.stack, stacks
            )
            order = {
                "cause": cause,
                "commands": following.commands,
                "ended_for": msgspec.to_builtins(ended_for),
            }
            text = messages.ending(group, self._plan.grace_seconds)
            with contextlib.suppress(OSError):
                notes.write(notes.path_of(self._folder, notes.END_ORDER), {**order, "text": text})
                self._has_ordered_end = True

    def _are_all_stalled(self) -> bool:
        limit = self._following.engine.config.hang_after_seconds
        beats = [each.heartbeat for each in self._following.live]
        return all(each.waiting and (each.still_seconds or 0.0) > limit for each in beats)

    def _publish(self, status: Status) -> None:
        attempts: dict[str | None, list[object]] = {}
        for each in self._following.files.values():
            attempts.setdefault(each.conversation.job, []).append(each.hello and each.hello.attempt)
        jobs = [job for job in status.jobs if job.name in attempts]
        entries = [{**trackers.figures_of(job, status), "attempts": attempts[job.name]} for job in jobs]
        with contextlib.suppress(OSError):
            notes.write(notes.path_of(self._folder, notes.FIGURES), {"jobs": entries})


def _kind(key: tuple[str, str]) -> tuple[str, str]:
    """What slows one trial of a sweep mostly slows them all."""
    job, cause = key
    return job if CAUSES[cause].severity == "critical" else split_name(job)[0], cause

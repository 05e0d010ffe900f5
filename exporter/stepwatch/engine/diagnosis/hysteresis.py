"""Keeps findings from flapping, and remembers them once they have gone.

Each must last before it shows, and stay away before it goes. Its dates are those of its cause all the same.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis import dating
from stepwatch.engine.diagnosis.dating import Date
from stepwatch.engine.diagnosis.facts import RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.rank import Moment
from stepwatch.engine.state.window import Slice
from stepwatch.status.document import APART_SECONDS

RAISE_AFTER, CLEAR_AFTER = 1 / 20, 1 / 4  # of the window
MANY_STEPS, MANY_SLICES, EVEN = 100, 6, 1.1
MAX_ENTRIES, MAX_EPISODES = 8, 16  # of one cause, and in one entry
LEAST_WEIGHT_SECONDS = 0.01
_OF_A_WINDOW = ("data", "gc", "optimizer", "other")  # causes dated by these are shares of a whole window


@dataclass(slots=True)
class _Sighting:
    finding: Finding
    worst: Finding
    first: Moment  # when it was first and last found
    last: float
    began: Date
    ended: Date | None = None  # None while it is found
    seen_in: Sequence[Slice] = ()
    is_raised: bool = False
    mean_gain: float = 0.0
    weight: float = 0.0  # the seconds over which that is the mean
    least_won: float = 0.0  # seconds that windows have shown, whatever its dates

    def weigh(self, finding: Finding, facts: RankFacts, seconds: float) -> None:
        self.weight += (seconds := max(seconds, LEAST_WEIGHT_SECONDS))
        self.mean_gain += ((finding.gain or 0.0) - self.mean_gain) * seconds / self.weight
        if facts.steady and finding.recurred_at is None and CAUSES[finding.cause].dated_by in _OF_A_WINDOW:
            in_window = (finding.gain or 0.0) * facts.steady.seconds
            self.least_won = max(self.least_won, in_window, self.mean_gain * self.weight)

    def episode(self, finding: Finding, until: Date) -> Finding:
        start = self.first.timestamp - (self.first.at - self.began.at)
        seconds = max(0.0, until.at - self.began.at)
        return replace(
            finding,
            held_seconds=seconds,
            gain_seconds=max(self.mean_gain * seconds, self.least_won),
            episodes=((start, start + seconds),),
            precision_seconds=self.began.precision_seconds,
            end_precision_seconds=until.precision_seconds,
        )


class HeldFindings:
    def __init__(self) -> None:
        self._sightings: dict[Cause, _Sighting] = {}
        self._past: dict[Cause, list[Finding]] = {}  # the oldest first

    @property
    def held(self) -> dict[Cause, Finding]:
        return {cause: seen.finding for cause, seen in self._sightings.items() if seen.is_raised}

    def update(self, facts: RankFacts, now: Moment, is_stretch: bool) -> None:
        """A verdict on a whole stretch of steps stands for many rounds, so it counts at once."""
        window = facts.config.window_seconds
        for finding in facts.found.values():
            seen = self._see(finding, facts, now)
            has_lasted = now.at - seen.first.at >= RAISE_AFTER * window
            seen.is_raised |= finding.is_certain or has_lasted or (is_stretch and _is_proof(finding, facts))
        for cause, seen in list(self._sightings.items()):
            if cause in facts.found:
                continue
            if seen.is_raised and seen.ended is None:
                unsure = Date(seen.last, 0.0 if CAUSES[cause].is_urgent else now.at - seen.last)
                seen.ended = dating.end_of(seen.finding, facts, seen.began.at, seen.seen_in) or unsure
            lingers = seen.is_raised and not CAUSES[cause].is_urgent and not is_stretch
            if now.at - seen.last > (CLEAR_AFTER * window if lingers else 0):
                self._close(cause)
        self._promote()

    def raise_now(self, finding: Finding, facts: RankFacts, now: Moment) -> None:
        """For a last verdict, which has no time to prove that it lasts."""
        seen = self._see(finding, facts, now)
        seen.ended, seen.is_raised = dating.last_of(finding, facts, seen.began.at), True
        self._promote()

    def close(self, now: Moment) -> None:
        """The job has ended. A stop lasted until then, and what else is critical outlasts it."""
        for cause, seen in list(self._sightings.items()):
            if CAUSES[cause].is_stop:
                seen.ended = Date(max(seen.last, now.at))
            if CAUSES[cause].is_stop or not CAUSES[cause].is_urgent:
                self._close(cause)

    def current(self, now: float) -> tuple[Finding, ...]:
        """The most urgent first."""
        found = []
        for cause in _by_urgency(self.held):
            seen = self._sightings[cause]
            latest = seen.episode(seen.finding, Date(now))
            whole = _with_episode(self._past.get(cause, []), latest)[-1]
            held = whole.episodes[-1][1] - whole.episodes[-1][0]
            found.append(
                replace(latest, episodes=whole.episodes, held_seconds=held, gain_seconds=whole.gain_seconds)
            )
        return tuple(found)

    def past(self) -> tuple[Finding, ...]:
        """Those that have held, and are no part of one that does now."""
        found: list[Finding] = []
        for cause in _by_urgency(self._past):
            entries, seen = self._past[cause], self._sightings.get(cause)
            if seen and seen.is_raised:
                entries = _with_episode(entries, seen.episode(seen.finding, Date(seen.last)))[:-1]
            found += entries
        return tuple(found)

    def _promote(self) -> None:
        for cause in list(self._sightings):
            if (worse := self._sightings.get(CAUSES[cause].becomes or "")) and worse.is_raised:
                worse.began = min(worse.began, self._sightings.pop(cause).began)

    def _see(self, finding: Finding, facts: RankFacts, now: Moment) -> _Sighting:
        seen = self._sightings.get(finding.cause)
        if seen is None:
            before = self._past.get(finding.cause)
            gone_at = now.at - (now.timestamp - before[-1].episodes[-1][1]) if before else -math.inf
            began = dating.start_of(finding, facts, gone_at)
            seen = self._sightings[finding.cause] = _Sighting(finding, finding, now, now.at, began)
        seen.weigh(finding, facts, now.at - seen.last)
        seen.finding, seen.last, seen.ended = finding, max(seen.last, now.at), None
        seen.seen_in = facts.steady.slices if facts.steady and CAUSES[finding.cause].dated_by else ()
        if finding.cost >= seen.worst.cost:
            seen.worst = finding
        return seen

    def _close(self, cause: Cause) -> None:
        seen = self._sightings.pop(cause)
        if not seen.is_raised:
            return
        gone = replace(seen.worst, is_active=False, seconds_left=None)
        entries = _with_episode(self._past.get(cause, []), seen.episode(gone, seen.ended or Date(seen.last)))
        if len(entries) > MAX_ENTRIES:
            at = _closest([(each.episodes[0][0], each.episodes[-1][1]) for each in entries])
            entries[at : at + 2] = [_joined(*entries[at : at + 2])]
        self._past[cause] = entries


def _is_proof(finding: Finding, facts: RankFacts) -> bool:
    """A short stretch may have been cut around a few hiccups. Those differ in length, and look like turns."""
    steady = facts.steady
    if steady is None or CAUSES[finding.cause].is_urgent:
        return False
    steps = [piece.training_seconds / piece.steps for piece in steady.slices]
    is_even = len(steps) >= MANY_SLICES or max(steps) <= EVEN * min(steps)
    return steady.steps >= MANY_STEPS or (is_even and not finding.is_in_turn)


def _with_episode(entries: list[Finding], latest: Finding) -> list[Finding]:
    """An episode that follows soon after an entry is part of it."""
    earlier = list(entries)
    while earlier and latest.episodes[0][0] - earlier[-1].episodes[-1][1] < APART_SECONDS:
        latest = _joined(earlier.pop(), latest)
    return [*earlier, latest]


def _joined(before: Finding, after: Finding) -> Finding:
    episodes: list[tuple[float, float]] = []
    held = both = before.held_seconds + after.held_seconds
    for start, end in sorted(before.episodes + after.episodes):
        if episodes and start <= episodes[-1][1]:
            held -= min(end, episodes[-1][1]) - start
            episodes[-1] = episodes[-1][0], max(end, episodes[-1][1])
        else:
            episodes.append((start, end))
    while len(episodes) > MAX_EPISODES:
        at = _closest(episodes)
        episodes[at : at + 2] = [(episodes[at][0], episodes[at + 1][1])]
    return replace(
        before if before.cost > after.cost else after,
        held_seconds=max(held, before.held_seconds, after.held_seconds),
        gain_seconds=(before.gain_seconds + after.gain_seconds) * (max(0.0, held) / both if both else 1.0),
        episodes=tuple(episodes),
        precision_seconds=min(before, after, key=lambda each: each.episodes[0][0]).precision_seconds,
        end_precision_seconds=max(after, before, key=lambda each: each.episodes[-1][1]).end_precision_seconds,
    )


def _closest(spans: list[tuple[float, float]]) -> int:
    """The first of the two neighbours with the least time between them."""
    return min(range(len(spans) - 1), key=lambda at: spans[at + 1][0] - spans[at][1])


def _by_urgency(causes: Collection[Cause]) -> list[Cause]:
    return [cause for cause in CAUSES if cause in causes] if causes else []

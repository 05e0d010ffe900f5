"""Keeps findings from flapping, and remembers them once they have gone.

Each must last before it shows, and stay away before it goes.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import get_args

from stepwatch.engine.diagnosis.finding import CRITICAL, Cause, Finding
from stepwatch.engine.state.rank import Moment

RAISE_AFTER, CLEAR_AFTER = 1 / 20, 1 / 4  # of the window
MAX_EPISODES = 16
_ORDER = get_args(Cause)
Episodes = tuple[tuple[float, float], ...]


@dataclass(slots=True)
class _Sighting:
    finding: Finding
    worst: Finding
    first: Moment
    last: Moment
    is_raised: bool = False


class HeldFindings:
    def __init__(self) -> None:
        self._sightings: dict[Cause, _Sighting] = {}
        self._past: dict[Cause, Finding] = {}

    @property
    def held(self) -> frozenset[Cause]:
        return frozenset(cause for cause, seen in self._sightings.items() if seen.is_raised)

    def update(self, found: Iterable[Finding], now: Moment, window: float) -> None:
        for finding in found:
            seen = self._see(finding, now, now)
            seen.is_raised |= (
                finding.is_certain
                or finding.cause == "stall"
                or now.at - seen.first.at >= RAISE_AFTER * window
            )
        for cause, seen in list(self._sightings.items()):
            # Critical causes have no threshold to hover around, so good news need not wait.
            lingers = seen.is_raised and cause not in CRITICAL and cause != "stall"
            if now.at - seen.last.at > (CLEAR_AFTER * window if lingers else 0):
                self._close(cause)
        self._promote_stall()

    def raise_now(self, finding: Finding, since: Moment, until: Moment) -> None:
        """For a last verdict, which has no time to prove that it lasts."""
        seen = self._see(finding, since, until)
        if not seen.is_raised:
            seen.first, seen.is_raised = min(seen.first, since), True
        self._promote_stall()

    def close(self, but: Collection[Cause], now: Moment) -> None:
        """The job has ended. A hang lasted until then."""
        for cause in [cause for cause in self._sightings if cause not in but]:
            if cause in ("hang", "stall"):
                self._sightings[cause].last = max(self._sightings[cause].last, now)
            self._close(cause)

    def current(self, now: float) -> tuple[Finding, ...]:
        """The most urgent first."""
        raised = [seen for seen in self._sightings.values() if seen.is_raised]
        raised.sort(key=lambda seen: _ORDER.index(seen.finding.cause))
        return tuple(
            replace(seen.finding, held_seconds=now - seen.first.at, episodes=self._episodes(seen, now))
            for seen in raised
        )

    def past(self) -> tuple[Finding, ...]:
        """Those that have held, and do not now."""
        causes = self._past.keys() - self.held if self._past else ()
        return tuple(self._past[cause] for cause in sorted(causes, key=_ORDER.index))

    def _promote_stall(self) -> None:
        """A stall that has become a hang is told as that hang alone."""
        hang = self._sightings.get("hang")
        if hang and hang.is_raised and (stall := self._sightings.pop("stall", None)):
            hang.first = min(hang.first, stall.first)

    def _see(self, finding: Finding, since: Moment, until: Moment) -> _Sighting:
        seen = self._sightings.get(finding.cause)
        if seen is None:
            seen = self._sightings[finding.cause] = _Sighting(finding, finding, since, until)
        seen.finding, seen.last = finding, max(seen.last, until)
        if finding.cost >= seen.worst.cost:
            seen.worst = finding
        return seen

    def _close(self, cause: Cause) -> None:
        seen = self._sightings.pop(cause)
        if not seen.is_raised:
            return
        before, held = self._past.get(cause), seen.last.at - seen.first.at
        if before:  # a last verdict may reach back over the episode before
            held += before.held_seconds - min(held, max(0.0, before.episodes[-1][1] - seen.first.timestamp))
        self._past[cause] = replace(
            before if before and before.cost > seen.worst.cost else seen.worst,
            is_active=False,
            seconds_left=None,
            held_seconds=held,
            episodes=self._episodes(seen, seen.last.at),
        )

    def _episodes(self, seen: _Sighting, until: float) -> Episodes:
        before = self._past.get(seen.finding.cause)
        episodes = list(before.episodes) if before else []
        start, end = seen.first.timestamp, seen.first.timestamp + until - seen.first.at
        while episodes and episodes[-1][1] >= start:
            earlier = episodes.pop()
            start, end = min(start, earlier[0]), max(end, earlier[1])
        episodes.append((start, end))
        if len(episodes) > MAX_EPISODES:  # join the closest two
            at = min(range(MAX_EPISODES), key=lambda index: episodes[index + 1][0] - episodes[index][1])
            episodes[at : at + 2] = [(episodes[at][0], episodes[at + 1][1])]
        return tuple(episodes)

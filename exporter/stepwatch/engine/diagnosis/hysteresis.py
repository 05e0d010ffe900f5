"""Keeps findings from flapping, and remembers them once they have gone.

Each must last before it shows, and stay away before it goes.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.rank import Moment

RAISE_AFTER, CLEAR_AFTER = 1 / 20, 1 / 4  # of the window
MAX_EPISODES = 16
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
    def held(self) -> dict[Cause, Finding]:
        return {cause: seen.finding for cause, seen in self._sightings.items() if seen.is_raised}

    def update(self, found: Iterable[Finding], now: Moment, window: float) -> None:
        for finding in found:
            seen = self._see(finding, now, now)
            seen.is_raised |= finding.is_certain or now.at - seen.first.at >= RAISE_AFTER * window
        for cause, seen in list(self._sightings.items()):
            lingers = seen.is_raised and not CAUSES[cause].is_urgent
            if now.at - seen.last.at > (CLEAR_AFTER * window if lingers else 0):
                self._close(cause)
        self._promote()

    def raise_now(self, finding: Finding, since: Moment, until: Moment) -> None:
        """For a last verdict, which has no time to prove that it lasts."""
        seen = self._see(finding, since, until)
        if not seen.is_raised:
            seen.first, seen.is_raised = min(seen.first, since), True
        self._promote()

    def close(self, now: Moment) -> None:
        """The job has ended. A stop lasted until then, and what else is critical outlasts it."""
        for cause, seen in list(self._sightings.items()):
            if CAUSES[cause].is_stop:
                seen.last = max(seen.last, now)
            if CAUSES[cause].is_stop or not CAUSES[cause].is_urgent:
                self._close(cause)

    def current(self, now: float) -> tuple[Finding, ...]:
        """The most urgent first."""
        raised = (self._sightings[cause] for cause in _by_urgency(self.held))
        return tuple(
            replace(seen.finding, held_seconds=now - seen.first.at, episodes=self._episodes(seen, now))
            for seen in raised
        )

    def past(self) -> tuple[Finding, ...]:
        """Those that have held, and do not now."""
        causes = self._past.keys() - self.held.keys() if self._past else ()
        return tuple(self._past[cause] for cause in _by_urgency(causes))

    def _promote(self) -> None:
        for cause in list(self._sightings):
            if (worse := self._sightings.get(CAUSES[cause].becomes or "")) and worse.is_raised:
                worse.first = min(worse.first, self._sightings.pop(cause).first)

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


def _by_urgency(causes: Collection[Cause]) -> list[Cause]:
    return [cause for cause in CAUSES if cause in causes] if causes else []

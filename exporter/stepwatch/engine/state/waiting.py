"""Splits a rank's wait among its causes, which may be known only later."""

from collections.abc import Mapping
from typing import NamedTuple


class Blame(NamedTuple):
    step_seconds: float
    fixed: Mapping[str, float]  # by account, the seconds that it takes of every step's wait
    rest: str | None  # the account for what is left: the wait for a late rank
    reach: float  # the most seconds of earlier waiting that the evidence for `rest` covers


class Waiting:
    def __init__(self) -> None:
        self._blame: Blame | None = None  # None until the ranks can be compared
        self._unjudged: tuple[float, float, float] | None = None  # what `split` was given meanwhile
        self._unexplained = 0.0

    def blame(self, blame: Blame | None) -> dict[str, float]:
        """It holds from now on. Returns its part of the wait that was booked while nobody could tell."""
        self._blame = blame
        if blame is None:
            return {}
        parts = self.split(*self._unjudged) if self._unjudged else {}
        self._unjudged = None
        if blame.rest and self._unexplained:
            parts[blame.rest] = parts.get(blame.rest, 0.0) + min(self._unexplained, blame.reach)
            self._unexplained = 0.0
        parts.pop("communication", None)
        return parts

    def split(self, wait: float, steps: float, seconds: float) -> dict[str, float]:
        """By account. `steps` and `seconds` are those in which it waited."""
        if (blame := self._blame) is None:
            before = self._unjudged or (0.0, 0.0, 0.0)
            self._unjudged = before[0] + wait, before[1] + steps, before[2] + seconds
            return {"communication": wait}
        steps = min(max(steps, 1), seconds / blame.step_seconds)  # a long step comes in pieces
        parts = {}
        for account, each in blame.fixed.items():
            parts[account] = min(wait, max(0.0, each) * steps)
            wait -= parts[account]
        if blame.rest is None:
            self._unexplained += wait
        rest = blame.rest or "communication"
        return parts | {rest: parts.get(rest, 0.0) + wait}

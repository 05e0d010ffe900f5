"""What a rule concludes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.engine.causes import Cause
from stepwatch.status.document import StackGroup
from stepwatch.wire.messages import Stack


class Evidence(NamedTuple):
    """The function named `kind` in `views/causes/` words the figures. Nothing may change them later."""

    kind: str
    figures: Mapping[str, object]


def evidence(kind: str, **figures: object) -> Evidence:
    return Evidence(kind, figures)


class HotLine(NamedTuple):
    """The share of the time that goes to the function on a finding's stack."""

    share: float
    in_workers: bool


@dataclass(frozen=True)
class Finding:
    cause: Cause
    evidence: Evidence
    seconds_left: float | None = None  # until memory runs out
    cost: float = 0.0  # a share of the time. A past finding is told as it was at its worst.
    gain: float | None = None  # the share of the job's time that its advice would win, while it holds
    gain_seconds: float = 0.0  # that it would have won, over its episodes
    same_change_as: Cause | None = None  # whose advice mends this too
    held_seconds: float = 0.0
    is_active: bool = True
    episodes: tuple[tuple[float, float], ...] = ()  # Unix times
    is_follower: bool = False  # another rank's finding of this cause explains it
    is_after_stop: bool = False  # the job was ended for standing still
    is_certain: bool = False  # so it need not last before it shows
    is_in_turn: bool = False  # it holds up one rank after another
    is_provisional: bool = False  # the rank may yet reconnect, so a job's end does not prove it
    began_at: float | None = None  # where the rule knows that
    recurred_at: float | None = None  # the last time, for a cause that strikes now and then
    precision_seconds: float = 0.0  # of those two, and of when its first episode began
    end_precision_seconds: float = 0.0  # of when its last ended
    hot_line: HotLine | None = None
    stack: Stack = ()
    stacks: tuple[StackGroup, ...] = ()
    absent_rank: int | None = None  # whom it is about, where that rank never reported and a peer holds it

    def rank_when_on(self, holder: int) -> int:
        return holder if self.absent_rank is None else self.absent_rank

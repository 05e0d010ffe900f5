"""Ranks that have made different calls at the same place in a group's sequence. No waiting can fix that."""

from collections.abc import Iterable
from typing import NamedTuple

from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Call, Members


class UnevenBatches(NamedTuple):
    ahead: list[int]
    most: int
    behind: list[int]
    fewest: int


class Side(NamedTuple):
    call: Call
    ranks: list[int]


class Disagreement(NamedTuple):
    group: str
    number: int
    sides: list[Side]  # the smallest first
    batches: UnevenBatches | None

    @property
    def odd_ranks(self) -> list[int]:
        """All but the largest side, or all where no side is the largest."""
        sides = self.sides if len(self.sides[-2].ranks) == len(self.sides[-1].ranks) else self.sides[:-1]
        return [rank for side in sides for rank in side.ranks]


def disagreement_among(ranks: Iterable[Rank]) -> Disagreement | None:
    """The earliest in its group. Calls from different lines agree if operation and size do."""
    groups: dict[tuple[str, Members | None], dict[Rank, list[Call]]] = {}
    for rank in ranks:
        for group in rank.heartbeat.groups or ():
            if group.calls:
                groups.setdefault((group.group, group.members), {})[rank] = group.calls
    for (name, _), calls in groups.items():
        starts = sorted({call.number for own in calls.values() for call in own})
        # Ranks that agree have the same few starts, so this bounds only a sender's nonsense.
        for number in starts[-64:]:
            if len(sides := _sides_at(number, calls)) > 1:
                involved = {each for side in sides for each in side.ranks}
                batches = uneven_batches(rank for rank in calls if rank.number in involved)
                return Disagreement(name, number, sorted(sides, key=lambda side: len(side.ranks)), batches)
    return None


def _sides_at(number: int, calls: dict[Rank, list[Call]]) -> list[Side]:
    made = {
        rank: call for rank, own in calls.items() for call in own if 0 <= number - call.number < call.count
    }
    by_size = len({call.op for call in made.values()}) == 1
    sides: dict[object, Side] = {}
    for rank, call in made.items():
        if not by_size or call.bytes is not None:
            sides.setdefault(call.bytes if by_size else call.op, Side(call, [])).ranks.append(rank.number)
    return list(sides.values())


def uneven_batches(ranks: Iterable[Rank]) -> UnevenBatches | None:
    """Where some ranks have gone on to a batch that the others do not have."""
    counts: dict[int, list[Rank]] = {}
    for rank in ranks:
        if rank.heartbeat.batches:
            counts.setdefault(rank.heartbeat.batches, []).append(rank)
    if len(counts) != 2:
        return None
    (fewest, behind), (most, ahead) = sorted(counts.items())
    if not all(rank.heartbeat.out_of_batches or rank.status == "finished" for rank in behind):
        return None  # the others may have skipped a collective, and only then gone on to that batch
    if any(rank.heartbeat.last_epoch_end == fewest for rank in ahead):
        return None  # the same, and it is the first of the next epoch
    return UnevenBatches([rank.number for rank in ahead], most, [rank.number for rank in behind], fewest)

"""Ranks that have made different calls at the same place in a group's sequence. No waiting can mend that."""

from collections.abc import Iterable
from typing import NamedTuple

from stepwatch.engine.diagnosis import wording
from stepwatch.engine.state.rank import Rank
from stepwatch.views.words import rank_list
from stepwatch.wire.messages import Call, Members

SIDES_TOLD = 4


class Side(NamedTuple):
    call: Call
    ranks: list[Rank]


class Disagreement(NamedTuple):
    group: str
    number: int
    sides: list[Side]  # the smallest first

    @property
    def odd_ranks(self) -> list[Rank]:
        """All but the largest side, or all where no side is the largest."""
        sides = self.sides if len(self.sides[-2].ranks) == len(self.sides[-1].ranks) else self.sides[:-1]
        return [rank for side in sides for rank in side.ranks]

    @property
    def is_about_sizes(self) -> bool:
        return len({side.call.op for side in self.sides}) == 1

    @property
    def evidence(self) -> str:
        told = (
            self.sides if len(self.sides) <= SIDES_TOLD else [*self.sides[: SIDES_TOLD - 1], self.sides[-1]]
        )
        sides = "; ".join(map(self._side_in_words, told))
        return f"The ranks disagree on collective {self.number:,} of group {self.group}: {sides}."

    @property
    def advice(self) -> str:
        if uneven_batches(rank for side in self.sides for rank in side.ranks):
            return UNEVEN_ADVICE
        if self.is_about_sizes:
            return "Give it tensors of one shape on every rank: pad them, or use all_gather_object."
        return (
            "Every rank of a group must make the same collectives in one order. Look for a branch on the "
            "rank or on the data. To run a model on one rank alone, unwrap it first."
        )

    def _side_in_words(self, side: Side) -> str:
        call = side.call
        size = f" of {call.bytes:,.0f} bytes" if self.is_about_sizes else ""
        verb = "is" if len(side.ranks) == 1 else "are"
        names = rank_list(rank.number for rank in side.ranks)
        return f"{names} {verb} in {call.op}{size}{wording.at(call.site)}"


UNEVEN_ADVICE = "Give every rank the same number of batches, as with drop_last, or train inside DDP's join()."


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
                return Disagreement(name, number, sorted(sides, key=lambda side: len(side.ranks)))
    return None


def _sides_at(number: int, calls: dict[Rank, list[Call]]) -> list[Side]:
    made = {
        rank: call for rank, own in calls.items() for call in own if 0 <= number - call.number < call.count
    }
    by_size = len({call.op for call in made.values()}) == 1
    sides: dict[object, Side] = {}
    for rank, call in made.items():
        if not by_size or call.bytes is not None:
            sides.setdefault(call.bytes if by_size else call.op, Side(call, [])).ranks.append(rank)
    return list(sides.values())


def uneven_batches(ranks: Iterable[Rank]) -> str:
    """A sentence, where some ranks have gone on to a batch that the others do not have."""
    counts: dict[int, list[Rank]] = {}
    for rank in ranks:
        if rank.heartbeat.batches:
            counts.setdefault(rank.heartbeat.batches, []).append(rank)
    if len(counts) != 2:
        return ""
    (fewest, behind), (most, ahead) = sorted(counts.items())
    has_ended = all(rank.heartbeat.out_of_batches or rank.status == "finished" for rank in behind)
    if not has_ended and len(ahead) >= len(behind):
        return ""  # they may only have left the loop for a while
    more = "one more batch" if most - fewest == 1 else f"{most - fewest:,} more batches"
    names = [rank_list(rank.number for rank in side) for side in (ahead, behind)]
    verb = "has" if len(ahead) == 1 else "have"
    return f"{names[0].capitalize()} {verb} {more} than {names[1]}: {most:,} against {fewest:,}."

"""Follows each rank's wait, across process groups and messages, to the ranks that wait for nobody."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Frame, Group, Link, Members

STEPS_TOLD = 3


class Wait(NamedTuple):
    op: str
    site: Frame | None
    missing: list[Rank]


class Hop(NamedTuple):
    """One rank's wait for another."""

    rank: int
    awaited: int
    op: str
    site: Frame | None


class WaitGraph:
    """What a device has reached counts, where that is known, as its host may be far ahead."""

    def __init__(self, ranks: list[Rank]) -> None:
        self._ranks = {rank.number: rank for rank in ranks}
        self._arrivals = {
            (rank.number, group.group): _arrivals(group)
            for rank in ranks
            for group in rank.heartbeat.groups or ()
        }
        self._messages: dict[tuple[int, str, int], int] = {
            (rank.number, link.op, link.peer): link.reached
            for rank in ranks
            for link in rank.heartbeat.links or ()
        }
        self._missing: dict[tuple[str, Members, int], list[Rank]] = {}  # shared by the ranks of a group
        self.waits = {
            rank: waits
            for rank in ranks
            if rank.is_waiting is not False and (waits := list(self._waits_of(rank)))
        }

    @property
    def roots(self) -> list[Rank]:
        distinct = {id(wait.missing): wait.missing for waits in self.waits.values() for wait in waits}
        awaited = {rank for missing in distinct.values() for rank in missing}
        return [rank for rank in self._ranks.values() if rank in awaited and rank not in self.waits]

    def circle(self) -> list[Rank]:
        """With no root, following the waits from any rank comes round again."""
        path: dict[Rank, None] = {}
        rank = next(iter(self.waits))
        while rank not in path:
            path[rank], rank = None, self.waits[rank][0].missing[0]
        ordered = list(path)
        return ordered[ordered.index(rank) :]

    def path_to(self, root: Rank) -> list[Hop]:
        """One chain of waits that ends there, from the far end."""
        steps: list[Hop] = []
        seen, awaited = {root}, root
        while len(steps) < STEPS_TOLD:
            links = (
                (rank, w)
                for rank, ws in self.waits.items()
                if rank not in seen
                for w in ws
                if awaited in w.missing
            )
            if (found := next(links, None)) is None:
                break
            steps.append(Hop(found[0].number, awaited.number, found[1].op, found[1].site))
            seen.add(awaited := found[0])
        return steps[::-1]

    def first_hop(self, rank: Rank) -> Hop:
        wait = self.waits[rank][0]
        return Hop(rank.number, wait.missing[0].number, wait.op, wait.site)

    def _waits_of(self, rank: Rank) -> Iterator[Wait]:
        for group in rank.heartbeat.groups or ():
            if group.members and group.calls and (missing := self._missing_from(group, group.members)):
                yield Wait(group.calls[-1].op, group.calls[-1].site, missing)
        for link in rank.heartbeat.links or ():
            if link.peer in self._ranks and self._is_unanswered(rank, link):
                yield Wait(link.op, link.site, [self._ranks[link.peer]])

    def _missing_from(self, group: Group, members: Members) -> list[Rank]:
        if (key := (group.group, members, _arrivals(group))) not in self._missing:
            ranges = [range(first, first + count * stride, stride) for first, count, stride in members]
            self._missing[key] = [
                rank
                for number, rank in self._ranks.items()
                if any(number in each for each in ranges)
                and self._arrivals.get((number, group.group), 0) < key[2]
            ]
        return self._missing[key]

    def _is_unanswered(self, rank: Rank, link: Link) -> bool:
        answer = "recv" if link.op == "send" else "send"
        return link.reached > self._messages.get((link.peer, answer, rank.number), 0)


def _arrivals(group: Group) -> int:
    return group.issued if group.reached is None else group.reached

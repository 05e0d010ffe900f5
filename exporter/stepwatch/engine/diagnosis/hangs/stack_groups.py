"""The stacks of a stuck job, each told once."""

from stepwatch.engine.state.rank import Rank
from stepwatch.status.document import StackGroup
from stepwatch.wire.messages import Stack

MAX_STACK_GROUPS = 8


def stack_of(rank: Rank) -> Stack:
    """Where it waits for its loader's workers, it goes on into the first of them."""
    beat = rank.heartbeat
    return (beat.stack or ()) + (beat.workers[0].stack if beat.workers else ())


def stack_groups(ranks: list[Rank], culprits: list[Rank]) -> tuple[StackGroup, ...]:
    """The culprits' first, each followed by its workers', and then the rarest."""
    alike: dict[Stack, list[Rank]] = {}
    blamed = set(culprits)
    for rank in sorted(ranks, key=lambda rank: (rank not in blamed, rank.number)):
        if rank.heartbeat.stack:
            alike.setdefault(rank.heartbeat.stack, []).append(rank)
    groups = []
    for stack, members in sorted(alike.items(), key=lambda item: (item[1][0] not in blamed, len(item[1]))):
        first = members[0]
        host, numbers = first.hello.host, sorted(rank.number for rank in members)
        groups.append(StackGroup(numbers, host, first.hello.pid, is_worker=False, stack=list(stack)))
        for each in first.heartbeat.workers or ():
            groups.append(StackGroup([first.number], host, each.pid, is_worker=True, stack=list(each.stack)))
    return tuple(groups if len(groups) <= MAX_STACK_GROUPS else [*groups[: MAX_STACK_GROUPS - 1], groups[-1]])

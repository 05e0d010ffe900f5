"""Which trial of a sweep a hello speaks for. Each trial is a job of its own, under a name that numbers it."""

import re
from collections.abc import Mapping
from typing import Protocol

from stepwatch.wire.limits import MAX_TRIALS
from stepwatch.wire.messages import Hello, Trial

REST = MAX_TRIALS + 1  # the number that all later trials share
_NAME = re.compile(r"(.+)/trial-([1-9][0-9]{0,2})\+?(~[0-9]+)?", re.DOTALL)


class Seen(Protocol):
    """A rank's latest process."""

    @property
    def hello(self) -> Hello: ...

    @property
    def status(self) -> str:
        """`running`, `finished`, or a way of ending early."""


def trial_name(job: str, number: int) -> str:
    """The first keeps the job's name, as nobody knew that others would follow."""
    return job if number == 1 else f"{job}/trial-{number}{'+' * (number == REST)}"


def split_name(name: str) -> tuple[str, int]:
    match = _NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 1)


def trial_number(hello: Hello, jobs: Mapping[int, Mapping[int, Seen]]) -> int:
    """`jobs` has the ranks of this job's trials so far, by number. Other commands' count for nothing."""
    if (new := hello.trial) is None:
        return 1
    trials: list[tuple[int, Trial, Seen, Mapping[int, Seen]]] = []  # the latest first
    for number, ranks in sorted(jobs.items(), reverse=True):
        seen = ranks.get(hello.rank) or next(iter(ranks.values()), None)
        if seen and (old := seen.hello.trial) and old.sweep == new.sweep:
            trials.append((number, old, seen, ranks))
    for number, old, _, _ in trials:
        if (old.process, old.index) == (new.process, new.index):
            return number
    for number, _, _, ranks in trials:
        if _awaits(hello, ranks):
            return number
    # Only a process's first model can be another attempt.
    ended = [each for each in trials if not new.index and _is_free(hello, each[3])]
    for number, old, _, ranks in ended:
        has_failed = any(rank.status not in ("running", "finished") for rank in ranks.values())
        if old.command == new.command and (has_failed or new.resumes):
            return number
    if new.resumes and ended and ended[0] is trials[0]:
        return ended[0][0]
    taken = {number for number, _, _, _ in trials}
    is_overtaken = any(old.process == new.process and old.index > new.index for _, old, _, _ in trials)
    after = 0 if is_overtaken and new.index + 1 not in taken else max(taken, default=0)
    return min(REST, max(after, new.index) + 1)


def _is_free(hello: Hello, ranks: Mapping[int, Seen]) -> bool:
    return hello.rank not in ranks or ranks[hello.rank].status != "running"


def _awaits(hello: Hello, ranks: Mapping[int, Seen]) -> bool:
    """Whether its peers have come before it."""
    own = ranks.get(hello.rank)
    if own and (own.status == "running" or _has_left(own.hello, hello)):
        return False
    peers = (rank for rank in ranks.values() if own is None or rank.status == "running")
    return any(_place(peer.hello) == _place(hello) for peer in peers)


def _has_left(old: Hello, new: Hello) -> bool:
    return bool(old.trial and new.trial and old.trial.process == new.trial.process)


def _place(hello: Hello) -> tuple[object, ...]:
    trial = hello.trial
    return (trial.sweep, trial.group, trial.index, hello.world_size) if trial else ()

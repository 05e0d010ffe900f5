"""Asks the platform about ranks that ended with no error of their own. SIGKILL leaves no time to tell."""

import asyncio
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from stepwatch.engine import Engine
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Bye

ANSWER_SECONDS, MAX_QUESTIONS = 10.0, 8  # about one end, each after twice as long
ROUND_SECONDS = 0.5


class Answer(NamedTuple):
    is_final: bool = True  # or it does not know yet
    by_scheduler: bool = False
    bye: Bye | None = None


class Platform(Protocol):
    def subject_of(self, rank: Rank) -> Hashable | None:
        """What to ask about, such as its job or its pod. None for a rank that is not this platform's."""

    async def ask(self, rank: Rank, questions_before: int) -> Answer: ...


@dataclass
class _Inquiry:
    ended_at: float
    due: float
    questions: int = 0


async def follow_endings(engine: Engine, platforms: Sequence[Platform]) -> None:
    """One question a round at most, so that no trainer can make the daemon flood the platform."""
    inquiries: WeakKeyDictionary[Rank, _Inquiry] = WeakKeyDictionary()
    while True:
        await asyncio.sleep(ROUND_SECONDS)
        due: dict[tuple[Platform, Hashable], dict[Rank, _Inquiry]] = {}
        for rank in filter(_is_unexplained, engine.lost_ranks()):
            inquiry = inquiries.get(rank)
            if inquiry is None or inquiry.ended_at != rank.changed_at:
                inquiry = inquiries[rank] = _Inquiry(rank.changed_at, rank.changed_at)
            subjects = ((each, subject) for each in platforms if (subject := each.subject_of(rank)))
            is_due = inquiry.questions < MAX_QUESTIONS and inquiry.due <= time.monotonic()
            if is_due and (key := next(subjects, None)):
                due.setdefault(key, {})[rank] = inquiry
        if due:
            key = min(due, key=lambda key: min(inquiry.due for inquiry in due[key].values()))
            rank, first = next(iter(due[key].items()))
            _apply(engine, await key[0].ask(rank, first.questions), due[key])


def _is_unexplained(rank: Rank) -> bool:
    end = rank.ending
    return end is not None and (not end.has_error or (end.may_be_echo and not end.has_timed_out))


def _apply(engine: Engine, answer: Answer, asked: dict[Rank, _Inquiry]) -> None:
    for rank, inquiry in asked.items():
        inquiry.due = time.monotonic() + 2**inquiry.questions
        inquiry.questions = MAX_QUESTIONS if answer.is_final else inquiry.questions + 1
        bye = answer.bye if rank.ending and not rank.ending.has_error else None
        if (answer.by_scheduler or bye) and rank.changed_at == inquiry.ended_at:
            engine.amend_ending(rank, bye, answer.by_scheduler)

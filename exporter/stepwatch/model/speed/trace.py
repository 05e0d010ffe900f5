"""One step of one rank, as its host gives it to the GPU."""

from __future__ import annotations

from typing import NamedTuple, Optional

from stepwatch.model.speed.kernels import Work
from stepwatch.model.speed.network import Transfer

# The kinds of action, and what each one's subject is.
RUN = 0  # an index into `operators`
EXCHANGE = 1  # into `exchanges`
RECORD, WAIT, SYNC_EVENT = 2, 3, 4  # an event's number
SYNC_STREAM, SYNC_DEVICE = 5, 6


class Place(NamedTuple):
    phase: str
    frame: Optional[tuple[str, int, str]]  # noqa: UP045 (in backward, the line of the forward that it undoes)


class Action(NamedTuple):
    kind: int
    stream: int
    subject: int
    place: int  # an index into `places`
    launcher: str = "eager"  # or "compiled", or "graph" for what a replay launches


class Trace(NamedTuple):
    operators: list[list[Work]]
    exchanges: list[list[Transfer]]  # the calls of one NCCL group
    places: list[Place]
    actions: list[Action]

"""Plays the ranks' traces in simulated time. Streams overlap, and each host runs ahead until it must wait."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwatch.model.speed import trace
from stepwatch.model.speed.trace import Action, Place, Trace

QUEUE_LENGTH = 1024  # launches that a host may be ahead by
STEPS = 2  # the first fills the queues


class Costs(NamedTuple):
    """In seconds. The lists are by the indices of a trace's tables."""

    operators: list[float]
    exchanges: list[float]
    launches: Mapping[str, float]  # the host's, by launcher, and for an `exchange`
    overlap_slowdown: float  # the share by which a kernel is slower beside a collective


@dataclass
class Played:
    """One rank's step. The main stream's time is in its kernels, its waits for others, or idle."""

    seconds: float = 0.0
    kernels: defaultdict[Place, float] = field(default_factory=lambda: defaultdict(float))
    idle: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by phase
    communication: float = 0.0
    syncs: defaultdict[Place, float] = field(default_factory=lambda: defaultdict(float))  # the host's waits


class _Task:
    __slots__ = ("action", "after", "ended_at", "is_counted", "launched_at", "messages")

    def __init__(self, action: Action, launched_at: float, is_counted: bool) -> None:
        self.action, self.launched_at, self.is_counted = action, launched_at, is_counted
        self.after: _Task | None = None
        self.messages: list[tuple[tuple[int, int, int], str]] = []  # each with the end that this rank is
        self.ended_at: float | None = None


class _Stream:
    def __init__(self) -> None:
        self.queue: deque[_Task] = deque()
        self.free_at = 0.0
        self.last: _Task | None = None


Arrivals = dict[tuple[tuple[int, int, int], str], float]  # by sender, receiver and number, and by end


class _Rank:
    def __init__(
        self, number: int, step: Trace, costs: Costs, played: Container[int], arrivals: Arrivals
    ) -> None:
        self.played, self.number = Played(), number
        self._step, self._costs, self._others, self._arrivals = step, costs, played, arrivals
        self._streams: defaultdict[int, _Stream] = defaultdict(_Stream)
        load: Counter[int] = Counter()
        for action in step.actions:
            load[action.stream] += costs.operators[action.subject] if action.kind == trace.RUN else 0  # type: ignore[assignment]
        self._main = self._streams[max(load, key=load.__getitem__, default=0)]
        self._messages: Counter[tuple[int, int]] = Counter()
        self._transfers: deque[tuple[float, float]] = deque(maxlen=8)
        self._side_work = 0.0  # of other streams' kernels, which take the same memory and cores
        self._waited = 0.0  # by the host, for other streams than the main one, since that last ran
        self.waits_for_peers = True

    def run(self, left_out: Callable[[Place], bool]) -> Iterator[bool]:
        """The host. Whenever it must wait for a peer, it yields whether it has moved since it last did."""
        now, began, events, launches = 0.0, 0.0, dict[int, _Task](), deque[_Task]()
        for number in range(STEPS):
            is_counted = number == STEPS - 1
            for action in self._step.actions:
                if action.kind >= trace.SYNC_EVENT:
                    place = self._step.places[action.place]
                    ready = yield from self._end_of([] if left_out(place) else self._awaited(action, events))
                    if is_counted and ready > now:
                        self.played.syncs[place] += ready - now
                        self._waited += max(0.0, ready - max(now, self._main.free_at))
                    now = max(now, ready)
                    continue
                if action.kind <= trace.EXCHANGE and action.launcher != "graph":
                    if len(launches) >= QUEUE_LENGTH:
                        now = max(now, (yield from self._end_of([launches.popleft()])))
                    now += self._costs.launches[action.launcher if action.kind == trace.RUN else "exchange"]
                task = self._queue(action, now, is_counted, events)
                if action.kind <= trace.EXCHANGE and action.launcher != "graph":
                    launches.append(task)
            end = self._queue(Action(trace.RECORD, 0, -1, 0), now, is_counted, events, self._main)
            if not is_counted:
                first = end
        ended = yield from self._end_of([end])
        began = first.ended_at or began
        self.played.seconds = ended - began
        yield from self._end_of([stream.last for stream in self._streams.values()])

    def _awaited(self, action: Action, events: dict[int, _Task]) -> list[_Task | None]:
        if action.kind == trace.SYNC_EVENT:
            return [events.get(action.subject)]
        if action.kind == trace.SYNC_STREAM:
            return [self._streams[action.stream].last]
        return [stream.last for stream in self._streams.values()]

    def _end_of(self, tasks: list[_Task | None]) -> Generator[bool, None, float]:
        has_moved = True
        for task in filter(None, tasks):
            while task.ended_at is None:
                if self._advance():
                    has_moved = True
                else:
                    yield has_moved
                    has_moved = False
        return max((task.ended_at or 0.0 for task in tasks if task), default=0.0)

    def _queue(
        self,
        action: Action,
        now: float,
        is_counted: bool,
        events: dict[int, _Task],
        stream: _Stream | None = None,
    ) -> _Task:
        task, stream = _Task(action, now, is_counted), stream or self._streams[action.stream]
        if action.kind == trace.RECORD:
            events[action.subject] = task
        elif action.kind == trace.WAIT:
            task.after = events.get(action.subject)
        elif action.kind == trace.EXCHANGE:
            for each in self._step.exchanges[action.subject]:
                if each.peer is not None and each.peer in self._others:
                    pair = (self.number, each.peer) if each.op == "send" else (each.peer, self.number)
                    self._messages[pair] += 1
                    task.messages.append(((*pair, self._messages[pair]), each.op))
        stream.queue.append(task)
        stream.last = task
        if len(stream.queue) == 1:
            self._drain(stream)
        return task

    def _advance(self) -> bool:
        return any([self._drain(stream) for stream in self._streams.values()])  # noqa: C419 (all of them)

    def _drain(self, stream: _Stream) -> bool:
        has_moved = False
        while stream.queue:
            task, known = stream.queue[0], len(self._arrivals)
            ready = self._ready_at(task, max(stream.free_at, task.launched_at))
            if ready is None:
                return has_moved or len(self._arrivals) > known
            self._finish(stream, stream.queue.popleft(), ready)
            has_moved = True
        return has_moved

    def _ready_at(self, task: _Task, reached_at: float) -> float | None:
        if task.after:
            return None if task.after.ended_at is None else max(reached_at, task.after.ended_at)
        for side in task.messages:
            self._arrivals.setdefault(side, reached_at)
        for message, end in task.messages if self.waits_for_peers else ():
            if (theirs := self._arrivals.get((message, "recv" if end == "send" else "send"))) is None:
                return None
            reached_at = max(reached_at, theirs)
        return reached_at

    def _finish(self, stream: _Stream, task: _Task, start: float) -> None:
        action, seconds = task.action, 0.0
        if action.kind == trace.EXCHANGE:
            seconds = self._costs.exchanges[action.subject]
            self._transfers.append((start, start + seconds))
        elif action.kind == trace.RUN:
            seconds = self._costs.operators[action.subject]
            if stream is self._main:
                beside = sum(max(0.0, min(start + seconds, b) - max(start, a)) for a, b in self._transfers)
                seconds += self._side_work + self._costs.overlap_slowdown * min(beside, seconds)
                self._side_work = 0.0
            elif not self._step.operators[action.subject][0].kind.endswith("_copy"):
                self._side_work += seconds
        if stream is self._main and task.is_counted:
            self._book(task, start, seconds)
        task.ended_at = stream.free_at = start + seconds

    def _book(self, task: _Task, start: float, seconds: float) -> None:
        played, place, free_at = self.played, self._step.places[task.action.place], self._main.free_at
        idle = max(0.0, task.launched_at - free_at - self._waited)
        waited = start - free_at - idle + seconds * (task.action.kind == trace.EXCHANGE)
        played.idle[place.phase] += idle
        self._waited = 0.0
        if self._transfers:
            played.communication += waited
        else:  # for a copy
            played.kernels[place] += waited
        if task.action.kind == trace.RUN:
            played.kernels[place] += seconds


def play(
    steps: Mapping[int, tuple[Trace, Costs]], left_out: Callable[[Place], bool] = lambda _: False
) -> dict[int, Played]:
    """By rank. Ranks that are not among them are never late. Syncs may be `left_out`, by their place."""
    arrivals: Arrivals = {}
    ranks = [_Rank(number, *each, steps.keys(), arrivals) for number, each in steps.items()]
    hosts = [rank.run(left_out) for rank in ranks]
    while hosts:
        moved = [next(host, None) for host in hosts]
        hosts = [host for host, has_moved in zip(hosts, moved) if has_moved is not None]  # noqa: B905
        if all(each is False for each in moved):  # their messages do not pair up
            for rank in ranks:
                rank.waits_for_peers = False
    return {rank.number: rank.played for rank in ranks}

"""What an attempt was like before the window, in bounded memory."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from stepwatch.engine.diagnosis.analysis.delays import Delays
from stepwatch.engine.diagnosis.analysis.steady import Steady, quantile
from stepwatch.engine.state.time_by_line import Function
from stepwatch.engine.state.window import Slice

BLOCK_OF_WINDOW, BLOCK_SLICES = 1 / 6, 3
MAX_FLOORS = 96
MAX_PAUSE_PLACES, LEAST_PAUSE_SECONDS = 16, 2.0
Place = tuple[str | None, bool]  # a phase, and whether the rank waits for others
JITTER_BLOCKS, TRUSTED_BLOCKS, TRUSTED_SLICES = 30, 10, 24


@dataclass(frozen=True, slots=True)
class Speed:
    """Seconds a step, at one quantile of the slices."""

    step: float
    compute: float  # the whole step, for a trainer that names no phases
    tokens: float | None  # in a step
    samples: float | None
    phases: Mapping[str, float]  # on average

    @classmethod
    def of(cls, steady: Steady, level: float) -> "Speed":
        slices = steady.slices
        return cls(
            quantile((each.training_seconds / each.steps for each in slices), level),
            quantile(
                ((each.compute_seconds or each.training_seconds) / each.steps for each in slices), level
            ),
            quantile((each.counts.get("tokens", 0) / each.steps for each in slices), level) or None,
            quantile((each.counts.get("samples", 0) / each.steps for each in slices), level) or None,
            steady.phases,
        )

    def load_over(self, other: "Speed") -> float:
        """How much longer a step may take for holding more tokens or samples."""
        loads = (self.tokens, other.tokens), (self.samples, other.samples)
        return max([1.0, *(now / before for now, before in loads if now and before)])


class _Block(NamedTuple):
    speed: Speed
    ended_at: float

    @classmethod
    def of(cls, slices: list[Slice]) -> "_Block":
        return cls(Speed.of(Steady(slices), 0.5), slices[-1].ended_at)


class Floor(NamedTuple):
    seconds: float  # into the attempt
    bytes: float


def floors_of(slices: list[Slice]) -> list[Floor]:
    """Where memory grows, a slice's least is that of its first step."""
    return [
        Floor(each.attempt_seconds - each.seconds + each.seconds / (each.steps or 1), each.least_memory)
        for each in slices
        if each.least_memory is not None
    ]


def _median_change(values: Iterable[float]) -> float:
    return quantile([abs(a - b) for a, b in itertools.pairwise(values)], 0.5)


class History:
    def __init__(self) -> None:
        self.usual: Speed | None = None  # the lower quartile of the blocks
        self.usual_until = math.inf  # when the first block ended
        self._jitter = 0.0  # the median change in step time from one block to the next
        self.delays = Delays()
        self.pauses: list[float] = []  # the last stalls that ended by themselves, in seconds
        self.longest_pauses: dict[Place, float] = {}  # that it went on from
        self.usual_lines: Mapping[Function, float] | None = None  # shares of the time, at the usual speed
        self.floors: list[Floor] = []
        self.highest_floor = 0.0
        self._blocks: deque[Speed] = deque()
        self._unjudged: Sequence[_Block] = ()
        self._pause: tuple[Place, float] | None = None
        self._read_until = 0.0
        self._floor_stride = 0.0

    def follow(self, steady: Steady, window: float, is_throttled: bool, most_blocks: int) -> None:
        """Takes in whole blocks. The speed of a throttled GPU must not become the usual one."""
        for block in self._new_blocks(steady, window):
            if not is_throttled or self.usual is None:
                self._add_speed(block, most_blocks)

    def follow_stretch(self, steady: Steady, window: float, was_slow: bool, most_blocks: int) -> None:
        """A stretch may outweigh all before it, so its speed becomes usual only once it has been judged."""
        for block in () if was_slow else self._unjudged:
            self._add_speed(block, most_blocks)
        self._unjudged = self._new_blocks(steady, window) or [_Block.of(steady.slices)]

    def _new_blocks(self, steady: Steady, window: float) -> list[_Block]:
        blocks: list[_Block] = []
        block: list[Slice] = []
        seconds = 0.0
        unread = bisect.bisect_right(steady.slices, self._read_until, key=attrgetter("attempt_seconds"))
        for piece in steady.slices[unread:-1]:  # the last may still grow
            block.append(piece)
            seconds += piece.seconds
            if seconds >= BLOCK_OF_WINDOW * window and len(block) >= BLOCK_SLICES:
                blocks.append(_Block.of(block))
                if floors := floors_of(block):
                    self._add_floor(min(floors, key=lambda floor: floor.bytes))
                self._read_until, block, seconds = piece.attempt_seconds, [], 0.0
        return blocks

    def jitter_of(self, latest: Steady) -> float:
        """How far from the usual step those slices may be by chance. Few of either stray further."""
        jitter = self._jitter
        if len(self._blocks) < TRUSTED_BLOCKS:
            own = _median_change(each.training_seconds / each.steps for each in latest.slices)
            jitter = max(jitter, own)
        return jitter * math.sqrt(max(1.0, TRUSTED_SLICES / len(latest.slices)))

    def follow_pause(self, place: Place, seconds: float) -> None:
        """Takes the time for which the rank has stood still. Once that falls, the pause has ended."""
        if self._pause and seconds < self._pause[1]:
            earlier, length = self._pause
            if earlier in self.longest_pauses or len(self.longest_pauses) < MAX_PAUSE_PLACES:
                self.longest_pauses[earlier] = max(length, self.longest_pauses.get(earlier, 0.0))
        self._pause = (place, seconds) if seconds > LEAST_PAUSE_SECONDS else None

    def _add_speed(self, latest: _Block, most_blocks: int) -> None:
        self.usual_until = min(self.usual_until, latest.ended_at)
        self._blocks.append(latest.speed)
        while len(self._blocks) > most_blocks:
            self._blocks.popleft()
        if len(self._blocks) > BLOCK_SLICES:
            newest = itertools.islice(reversed(self._blocks), JITTER_BLOCKS)
            self._jitter = _median_change(block.step for block in newest)
        self.usual = sorted(self._blocks, key=lambda block: block.step)[(len(self._blocks) - 1) // 4]

    def _add_floor(self, floor: Floor) -> None:
        floors = self.floors
        self.highest_floor = max(self.highest_floor, floor.bytes)
        if not floors or floor.seconds - floors[-1].seconds >= self._floor_stride:
            floors.append(floor)
        if len(floors) > MAX_FLOORS:
            self.floors = floors[::2]
            self._floor_stride = (floors[-1].seconds - floors[0].seconds) / len(self.floors)

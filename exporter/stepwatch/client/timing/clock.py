"""Where a timeline's moments come from."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar, cast

Mark = Any
Result = TypeVar("Result")


class DeviceError(Exception):
    """The device has failed for good. Its cause is the error that the script gets too."""


class Clock(Protocol):
    """Any of its calls may raise DeviceError."""

    # Marks with no Python code involved, by the generation of the garbage collection that they time.
    collection_marks: dict[int, Callable[[], Mark | None]]

    def mark(self) -> Mark | None:
        """This point in the work, which a device may reach much later. None while marking is unsafe."""

    def may_read(self, in_background: bool) -> bool:
        """Whether this thread may look at marks now."""

    def relaxed(self, function: Callable[..., Result], /, *args: Any) -> Result:
        """Calls `function`, in which alone marks are looked at: elsewhere that may spoil a graph capture."""

    def has_passed(self, mark: Mark, /) -> bool:
        """Never waits."""

    def is_idle(self) -> bool: ...

    def since(self, mark: Mark, origin: Mark, /) -> float:
        """Seconds from `origin` to `mark`, which must both have passed."""

    def release(self, marks: Iterable[Mark]) -> None: ...


class HostClock:
    def __init__(self) -> None:
        self.mark = time.perf_counter
        self.since = operator.sub
        self.collection_marks = dict.fromkeys(range(3), time.perf_counter)

    def may_read(self, in_background: bool) -> bool:
        return True

    def relaxed(self, function: Callable[..., Result], /, *args: Any) -> Result:
        return function(*args)

    def has_passed(self, mark: Mark) -> bool:
        return True

    def is_idle(self) -> bool:
        return True

    def release(self, marks: Iterable[Mark]) -> None:
        pass


HOST = cast(Clock, HostClock())

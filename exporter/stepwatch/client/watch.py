"""The calls that a training script makes."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar, cast

from stepwatch.client.automatic import stand_down
from stepwatch.client.exit.status import exit_of
from stepwatch.client.identity import identify, is_disabled
from stepwatch.client.safety.faults import is_from_signal
from stepwatch.client.safety.notices import warn_once
from stepwatch.client.session import Session
from stepwatch.client.timing.clock import DeviceError
from stepwatch.client.timing.timeline import Timeline
from stepwatch.wire import limits
from stepwatch.wire.lines import as_description, as_label

Batch = TypeVar("Batch")
Method = TypeVar("Method", bound=Callable[..., None])


class _Process:
    has_connected = False


def connect(
    job: str | None = None,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    gpu: str | None = None,
    address: str | None = None,
) -> Watch:
    """Starts reporting, and returns at once whether or not a daemon runs."""
    try:
        stand_down()
        if is_disabled():
            return Watch(None)
        identity = identify(job, rank, world_size, gpu)
        if not identity["run"] or _Process.has_connected:  # it begins now, as nobody launched it for this
            del identity["startup_seconds"]
        _Process.has_connected = True
        session = Session(identity, address, Timeline())
        session.start()
        return Watch(session)
    except Exception as error:
        if is_from_signal(error):
            raise
        warn_once("connect", f"not reporting: {error}")
        return Watch(None)


def _harmless(method: Method) -> Method:
    """Skips the call when nothing is reporting, and turns a bad argument into one warning."""

    @functools.wraps(method)
    def guarded(watch: Watch, *args: object, **kwargs: object) -> None:
        if watch.is_active:
            try:
                method(watch, *args, **kwargs)
            except DeviceError as error:
                watch._session.fail(error)
            except Exception as error:
                if is_from_signal(error):
                    raise
                warn_once(method.__name__, f"a call to {method.__name__.strip('_')} was ignored: {error}")

    return cast(Method, guarded)


class Watch:
    """One rank's reports. Time steps and phases from one thread. What is recorded joins the current step."""

    def __init__(self, session: Session | None) -> None:
        self._session = cast(Session, session)  # only guarded methods use it
        self._open_phases: list[str] = []
        self._phases: set[str] = set()
        self._operations: set[str] = set()

    @property
    def is_active(self) -> bool:
        return self._session is not None and self._session.is_active

    def step(
        self, tokens: int | None = None, *, samples: int | None = None, step: int | None = None
    ) -> AbstractContextManager[None]:
        """Wraps one optimizer step. `step` is its number in the run, which shows what a restart redoes."""
        return _Step(self, tokens, samples, step)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps a part of a step. A phase inside another takes its time from the outer one."""
        return _Phase(self, name)

    def batches(self, loader: Iterable[Batch]) -> Iterable[Batch]:
        """The same batches, with the wait for each booked as the `data` phase."""
        return _Batches(self, loader)

    @_harmless
    def record_collective(
        self,
        op: str,
        bytes: float,
        seconds: float | None = None,
        group_size: int | None = None,
        count: int = 1,
    ) -> None:
        """`bytes` (the whole array) and `seconds` are sums over `count` calls."""
        sums = {"count": int(_amount(count)), **_amounts(bytes=bytes, seconds=seconds)}
        size = int(_amount(group_size)) if group_size else None
        if size and size > limits.MAX_RANK:
            raise ValueError(f"a group may have {limits.MAX_RANK} ranks")
        name = _admit(op, self._operations, limits.MAX_OPERATION_NAMES)
        self._session.timeline.record.add_collective(name, size, sums)

    @_harmless
    def record_memory(
        self,
        allocated: float | None = None,
        peak_allocated: float | None = None,
        reserved: float | None = None,
        capacity: float | None = None,
    ) -> None:
        """In bytes. `capacity` is what the rank may use, for a device that NVML does not see."""
        memory = _amounts(
            allocated=allocated, peak_allocated=peak_allocated, reserved=reserved, capacity=capacity
        )
        self._session.timeline.record.add_memory(memory)

    @_harmless
    def record_efficiency(self, memory: float | None = None, parameter_update: float | None = None) -> None:
        """The trainer's own figures, from 0 to 1, in place of those that the daemon derives."""
        self._session.timeline.record.efficiency.update(
            _finite(memory=memory, parameter_update=parameter_update)
        )

    @_harmless
    def record_skipped_update(self) -> None:
        """This step's update was not applied, as after an fp16 overflow."""
        self._session.timeline.record.counts["skipped"] = 1

    @_harmless
    def record_device(
        self,
        gpu: str,
        utilization: float | None = None,
        memory_usage: float | None = None,
        temperature_celsius: float | None = None,
        communication_bandwidth_mb_s: float | None = None,
    ) -> None:
        """Telemetry for hardware that NVML does not see. Any thread may call it."""
        sample = _finite(
            utilization=utilization,
            memory_usage=memory_usage,
            temperature_celsius=temperature_celsius,
            communication_bandwidth_mb_s=communication_bandwidth_mb_s,
        )
        self._session.sender.send({"type": "device", "gpu": as_label(gpu), **sample})

    @_harmless
    def describe(self, **job_keys: object) -> None:
        """Tells the daemon what the config file would: `parameters=8e9, sharding="zero3"`."""
        known = cast("dict[str, object]", self._session.sender.identity.get("description", {}))
        self._session.announce(description=as_description({**known, **job_keys}))

    @_harmless
    def close(self, error: BaseException | None = None) -> None:
        """Sends what is left, within two seconds. It also runs at exit."""
        self._session.close(exit_of(error))

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def __reduce__(self) -> tuple[type[Watch], tuple[None]]:
        """A copy, such as one sent to a loader's worker, is inert."""
        return Watch, (None,)

    @_harmless
    def _start_step(self) -> None:
        session = self._session
        if hasattr(sys.modules.get("torch"), "cuda"):
            from stepwatch.client.pytorch.clock import clock_in_use, gpu_of
            from stepwatch.client.pytorch.cuda_rules import keep_in_forks

            clock = clock_in_use()
            if clock is not None and clock is not session.timeline.clock:
                keep_in_forks(session.timeline)
                session.timeline.use_clock(clock)
                gpu = gpu_of(clock)
                session.announce(**{**gpu, "gpu": session.sender.identity["gpu"] or gpu["gpu"]})
        session.timeline.start()

    @_harmless
    def _end_step(self, tokens: int | None, samples: int | None, number: int | None) -> None:
        timeline = self._session.timeline
        try:
            for name, amount in _amounts(tokens=tokens, samples=samples).items():
                timeline.record.count(name, int(amount))
            timeline.record.step = None if number is None else int(_amount(number))
        finally:
            timeline.end_steps()

    @_harmless
    def _enter_phase(self, name: str) -> None:
        phase = "other"
        try:
            phase = _admit(name, self._phases, limits.MAX_PHASE_NAMES)
        finally:
            self._open_phases.append(phase)
            self._session.timeline.turn(phase)

    @_harmless
    def _leave_phase(self, depth: int) -> None:
        del self._open_phases[depth:]
        self._session.timeline.turn(self._open_phases[-1] if self._open_phases else None)
        self._session.timeline.cut_if_long()


class _Step:
    def __init__(self, watch: Watch, tokens: int | None, samples: int | None, number: int | None) -> None:
        self._watch = watch
        self._figures = tokens, samples, number

    def __enter__(self) -> None:
        self._watch._start_step()

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:  # a step that raised made no update; its time joins the next one
            self._watch._end_step(*self._figures)


class _Phase:
    def __init__(self, watch: Watch, name: str) -> None:
        self._watch = watch
        self._name = name
        self._depths: list[int] = []

    def __enter__(self) -> None:
        depth = len(self._watch._open_phases)
        try:
            self._watch._enter_phase(self._name)
            self._depths.append(depth)
        except BaseException:  # from a signal handler, and no __exit__ will follow
            self._watch._leave_phase(depth)
            raise

    def __exit__(self, *_: object) -> None:
        self._watch._leave_phase(self._depths.pop())


class _Batches(Generic[Batch]):
    def __init__(self, watch: Watch, loader: Iterable[Batch]) -> None:
        self._waiting = _Phase(watch, "data")
        self._loader = loader
        self._iterator: Iterator[Batch] | None = None

    def __len__(self) -> int:
        return len(cast(Any, self._loader))

    def __next__(self) -> Batch:
        self._iterator = self._iterator or iter(self)
        return next(self._iterator)

    def __iter__(self) -> Iterator[Batch]:
        with self._waiting:
            batches = iter(self._loader)
        while True:
            with self._waiting:
                try:
                    batch = next(batches)
                except StopIteration:
                    return
            yield batch
            del batch  # the script decides how long a batch lives


def _admit(name: str, known: set[str], limit: int) -> str:
    if name in known:
        return name
    label = as_label(name)
    if not label or (label not in known and len(known) >= limit):
        raise ValueError(f"{label!r} is empty, or past the limit of {limit} different names")
    known.add(label)
    return label


def _finite(**values: float | None) -> dict[str, float]:
    given = {key: float(value) for key, value in values.items() if value is not None}
    if not all(map(math.isfinite, given.values())):
        raise ValueError(f"every value must be finite: {given}")
    return given


def _amount(value: float) -> float:
    amount = float(value)
    if not 0 <= amount <= 2**53:
        raise ValueError(f"{value!r} is not a number from 0 to 2^53")
    return amount


def _amounts(**values: float | None) -> dict[str, float]:
    return {key: _amount(value) for key, value in values.items() if value is not None}

"""Samples the node's GPUs through a child process, and keeps one sick GPU from hiding the others.

One process samples every GPU. When it hangs or dies, the GPU that it was on is set aside and a new
process goes on without it. A second, short-lived process tries that GPU until it answers again.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from stepwatch.devices.inventory import Inventory
from stepwatch.devices.messages import EVENTS, LIBRARY, PassResult, Request
from stepwatch.devices.process import SamplerFailed, SamplerProcess
from stepwatch.devices.reading import DeviceSnapshot

log = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 4  # however long the interval, GPUs are checked for life this often
HANG_SECONDS = 3
MAX_TRIAL_HANG_SECONDS = 10
# Without persistence mode, starting NVML is slow on a healthy node, so this limit doubles at each failure.
START_SECONDS = 10
MAX_START_SECONDS = 80
MAX_RETRY_SECONDS = 10
MAX_RELAPSE_SECONDS = 300
HEALED_AFTER_SECONDS = 60
# A busy driver can hold up a healthy GPU for seconds, so it has this many tries before it is called sick.
SECOND_CHANCES = 2
RESCAN_SECONDS = 60  # NVML may list a GPU that came back only to a new process
MAX_PROCESSES = 8  # counting those that are stuck in the driver and cannot be killed


def _back_off(failures: int, most: float, first: float = 0.5) -> float:
    return min(first * 2.0 ** min(failures, 16), most)


@dataclass
class _Suspect:
    set_aside: bool  # it hung or crashed NVML; one that only answers errors stays in the passes
    next_trial: float
    trials: int = 0


class NvmlSource:
    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self._inventory = Inventory()
        self._suspects: dict[int, _Suspect] = {}
        self._relapses: dict[int, tuple[int, float]] = {}  # how many, and when it last healed
        self._processes: list[SamplerProcess] = []
        self._trials: asyncio.Task[None] | None = None
        self._renew = False
        self._failures = 0  # in a row, of NVML as a whole
        self._start_failures = 0
        self._restarts = 0
        self._nvml_up = False
        self._problem: str | None = None
        self.settled = False

    def snapshot(self) -> DeviceSnapshot:
        return DeviceSnapshot(
            nvml_up=self._nvml_up,
            problem=self._problem,
            gpus=self._inventory.readings(),
            in_doubt=self._inventory.in_doubt(),
            readings_rejected=dict(self._inventory.rejected),
            sampler_restarts=self._restarts,
        )

    async def run(self) -> None:
        try:
            while True:
                if problem := await self._run_one_process():
                    self._nvml_down(problem)
                    await asyncio.sleep(_back_off(self._failures, MAX_RETRY_SECONDS))
                    self._failures += 1
        finally:
            if self._trials:
                self._trials.cancel()
                await asyncio.wait([self._trials])

    @asynccontextmanager
    async def _spawn(self, limit: int) -> AsyncIterator[SamplerProcess]:
        self._processes = [process for process in self._processes if process.alive]
        if len(self._processes) >= limit:
            raise OSError(f"{len(self._processes)} earlier ones are stuck in the driver")
        process = SamplerProcess(self._inventory.note)
        self._processes.append(process)
        try:
            yield process
        finally:
            await process.stop()

    async def _run_one_process(self) -> str | None:
        """Returns why NVML as a whole does not work, or None if another process should start at once."""
        try:
            async with self._spawn(MAX_PROCESSES) as process:
                return await self._sample(process)
        except OSError as error:
            return f"cannot start a sampling process: {error}"
        except SamplerFailed as failure:
            self._restarts += 1
            if failure.target == LIBRARY:
                self._start_failures += 1
                return str(failure)
            self._suspect(failure.target, str(failure), set_aside=True)
            return None

    async def _sample(self, process: SamplerProcess) -> str | None:
        self._renew = False
        started = next_pass = time.monotonic()
        library_limit = self._start_limit()
        full = True
        while True:
            skip = frozenset(index for index, suspect in self._suspects.items() if suspect.set_aside)
            result = await process.ask(Request(skip, full), HANG_SECONDS, library_limit)
            if result.problem:
                return result.problem
            self._record(result)
            library_limit = HANG_SECONDS
            now = time.monotonic()
            if now - started > MAX_RETRY_SECONDS:
                self._failures = self._start_failures = 0
            missing = result.count == 0 or result.count < len(self._inventory)
            if self._renew or (missing and now - started > RESCAN_SECONDS):
                return None
            if full:
                last_pass = max(next_pass, now - self.interval_seconds)
            next_pass = last_pass + self.interval_seconds
            full = next_pass - now <= CHECK_EVERY_SECONDS
            await asyncio.sleep(min(next_pass - now, CHECK_EVERY_SECONDS))

    def _start_limit(self) -> float:
        return _back_off(self._start_failures, MAX_START_SECONDS, first=START_SECONDS)

    def _record(self, result: PassResult) -> None:
        if not self._nvml_up:
            log.info("NVML is up, with %d GPUs", result.count)
        self._nvml_up, self._problem, self.settled = True, None, True
        for index, cause in result.failed.items():
            if index not in self._suspects:
                self._suspect(index, cause, set_aside=False)
        self._inventory.record(result)
        answered = {reading.identity.index for reading in result.readings}
        for index in list(self._suspects):
            if index in answered:
                log.info("GPU %d answers again", index)
                del self._suspects[index]
            elif result.count <= index != EVENTS:
                self._inventory.down(index)
                del self._suspects[index]

    def _nvml_down(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("No GPU readings: %s. Trying again in the background.", problem)
        self._nvml_up, self._problem, self.settled = False, problem, True
        self._inventory.all_down()

    def _suspect(self, target: int, cause: str, set_aside: bool) -> None:
        # Each relapse costs the healthy GPUs a pause, so a GPU that keeps relapsing waits longer and longer.
        now = time.monotonic()
        relapses, healed_at = self._relapses.get(target, (0, now))
        if now - healed_at > HEALED_AFTER_SECONDS:
            del self._relapses[target]
            relapses = 0
        if target == EVENTS:
            log.warning("XID errors are not being counted: %s", cause)
        else:
            log.warning("GPU %d is down: %s", target, cause)
            self._inventory.down(target, in_doubt=set_aside and relapses < SECOND_CHANCES)
        self._suspects[target] = _Suspect(set_aside, now + _back_off(relapses, MAX_RELAPSE_SECONDS, first=1))
        if self._trials is None or self._trials.done():
            self._trials = asyncio.create_task(self._try_suspects())

    async def _try_suspects(self) -> None:
        """One at a time, so that a node of sick GPUs costs one more process."""
        while self._suspects:
            target, suspect = min(self._suspects.items(), key=lambda item: item[1].next_trial)
            if (wait := suspect.next_trial - time.monotonic()) > 0:
                await asyncio.sleep(min(wait, 1))
                continue
            healed = await self._answers_alone(target, suspect.trials)
            now = time.monotonic()
            suspect.trials += 1
            suspect.next_trial = now + _back_off(suspect.trials, MAX_RETRY_SECONDS)
            if self._suspects.get(target) is not suspect:
                continue
            if healed:
                log.info("%s answers again", "The XID queue" if target == EVENTS else f"GPU {target}")
                del self._suspects[target]
                self._relapses[target] = (self._relapses.get(target, (0, now))[0] + 1, now)
                self._renew = True  # handles from before a GPU's reset may stay dead
            elif suspect.trials == SECOND_CHANCES:
                self._inventory.down(target)

    async def _answers_alone(self, target: int, trials: int) -> bool:
        if target == EVENTS:
            return True  # the queue can only be tried with every GPU registered
        others = frozenset(range(LIBRARY)) - {target}
        limit = min(HANG_SECONDS + trials, MAX_TRIAL_HANG_SECONDS)  # it may be slow rather than stuck
        with suppress(OSError, SamplerFailed):
            async with self._spawn(MAX_PROCESSES // 2) as process:
                return bool((await process.ask(Request(others), limit, self._start_limit())).readings)
        return False

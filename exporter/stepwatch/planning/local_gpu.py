"""This machine's card, read through the supervised sampler so that a hung driver cannot hang the plan."""

import asyncio
import logging
import time

from stepwatch.devices.reading import DeviceSnapshot, GpuReading
from stepwatch.devices.supervisor import NvmlSource
from stepwatch.planning.target import Target

LIMIT_SECONDS = 12  # a little longer than the sampler gives NVML to start


class NoGpuError(Exception):
    """Its str() says why."""


def local_target(limit_seconds: float = LIMIT_SECONDS) -> Target:
    """Of different cards, the one with the least memory."""
    logging.getLogger("stepwatch.devices").addHandler(logging.NullHandler())  # the error below says it once
    seen = asyncio.run(_first_snapshot(limit_seconds))
    cards = {card for gpu in seen.gpus for card in _cards(gpu)}
    if not cards:
        silent = (
            "no GPU reports its memory" if seen.nvml_up else f"NVML did not answer in {limit_seconds:g} s"
        )
        raise NoGpuError(seen.problem or silent)
    memory, name = min(cards)
    mixed = ("this machine's GPUs differ, so the one with the least memory is used",)
    return Target(name, memory, mixed if len(cards) > 1 else ())


def _cards(gpu: GpuReading) -> list[tuple[int, str]]:
    """Under MIG, a job gets one slice and never the whole card."""
    name, slices = gpu.identity.model or "GPU", gpu.identity.mig_slices
    sizes = [piece.memory_bytes for piece in slices] or [gpu.memory_total_bytes]
    return [(size, f"MIG slice of {name}" if slices else name) for size in sizes if size]


async def _first_snapshot(limit_seconds: float) -> DeviceSnapshot:
    source = NvmlSource(interval_seconds=1)
    sampling, deadline = asyncio.create_task(source.run()), time.monotonic() + limit_seconds
    try:
        while not source.settled and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return source.snapshot()
    finally:
        sampling.cancel()
        await asyncio.wait([sampling])

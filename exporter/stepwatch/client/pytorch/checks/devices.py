"""Which device trains, why that is no GPU, and which other GPUs are held. Nothing here starts CUDA."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch

from stepwatch.client.pytorch.clock import CudaClock
from stepwatch.client.pytorch.stored import plain, weights_of
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.timeline import Timeline
from stepwatch.wire.limits import MAX_OTHER_GPUS

_GRANTS = ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "NVIDIA_VISIBLE_DEVICES")
_NO_GRANT = ("", "-1", "none", "void", "nodevfiles", "all")  # CUDA's images say `all` on any machine


def trained_on(loss: Any, model: Any) -> dict[str, object]:
    """Offloaded weights are on the CPU, and a loss may be moved there, so either tells of a GPU."""
    tensors = (loss, *(weights_of(model) if model is not None else ()))
    kinds = {plain(each).device.type for each in tensors} - {"cpu", "meta"}
    return {"device": min(kinds, default="cpu"), "why_cpu": None if kinds else _why_cpu()}


def _why_cpu() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "hidden"
    if torch.cuda.is_initialized() or _count_if_started():
        return "unused"
    is_given = any(os.environ.get(name, "").lower() not in _NO_GRANT for name in _GRANTS)
    cards = (f"/dev/{name}" for name in os.listdir("/dev") if name.removeprefix("nvidia").isdigit())
    if not is_given and not any(os.access(card, os.W_OK) for card in cards):
        return "absent"
    return "unreachable" if torch.backends.cuda.is_built() else "cpu_build"


def _count_if_started() -> int:
    """Autograd has had the driver count its GPUs. A driver that nobody has started refuses to answer."""
    count = ctypes.c_int()
    with optional():  # it may not be loaded
        failed = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount(ctypes.byref(count))
        return 0 if failed else count.value
    return 0


def other_gpus(timeline: Timeline) -> dict[str, object]:
    """Nothing for a model that is spread over several."""
    clock = timeline.clock
    if not isinstance(clock, CudaClock) or not timeline.has_one_device:
        return {}
    count, held = torch.cuda.device_count(), []
    for device in range(count):
        if device != clock.device and torch._C._cuda_hasPrimaryContext(device):
            uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)
            if uuid is not None and (size := torch.cuda.memory_reserved(device)):
                held.append((str(uuid), size))
    return {"visible_gpus": count, "other_gpus": held[:MAX_OTHER_GPUS] or None}

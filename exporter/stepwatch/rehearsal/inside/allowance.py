"""Holds back from the card the most that CUDA and NCCL may need beside the allocator."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

# As reported to NCCL's tracker: a communicator took 544 to 688 MB, and an all-to-all on 8 H100s took 3.3 GB.
COMMUNICATOR_BYTES, PEER_BYTES = 688_000_000, 3_300_000_000 // 7


class Allowance:
    """NCCL's part grows as the job makes communicators, and sends to single peers over them."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._least_context, self._most_context = settings["context_bytes"]
        self._least_for_nccl: int = settings["nccl_bytes"]
        self._standin = ctypes.CDLL("libcuda.so.1")
        self._standin.standin_count.restype = ctypes.c_long
        self._nccl = self._short_by = self._overdraft = 0
        self._hold_back(0)

    def join_world(self, size: int) -> None:
        self._hold_back(max(self._nccl, self._least_for_nccl * (size > 1)))

    def update(self, peak_allocated: int, reserved: int) -> None:
        """`peak_allocated` is since the last call, during which NCCL may have taken more."""
        self._note(self._count("overdraft_bytes"))
        wanted = self._count("communicators") * COMMUNICATOR_BYTES + self._count("peers") * PEER_BYTES
        if wanted <= self._nccl or torch.cuda.is_current_stream_capturing():
            return
        self._hold_back(wanted)
        room = torch.cuda.mem_get_info()[1] - self._most_context - wanted
        self._note(peak_allocated - room)
        if reserved > room:  # so that the next steps must ask for their memory again
            torch.cuda.empty_cache()

    def figures(self) -> dict[str, object]:
        return {
            "nccl": {"bytes": self._nccl, **{name: self._count(name) for name in ("communicators", "peers")}},
            "overdraft_bytes": self._overdraft,
            "short_by_bytes": self._short_by,
        }

    def _count(self, name: str) -> int:
        return int(self._standin.standin_count(name.encode()))

    def _hold_back(self, nccl: int) -> None:
        self._note(self._count("overdraft_bytes"))
        self._nccl = nccl
        self._standin.standin_set_outside_bytes(ctypes.c_long(self._most_context + nccl))

    def _note(self, overdraft: int) -> None:
        """A job is short only of what it would lack if CUDA took its least, and NCCL nothing."""
        self._overdraft = max(self._overdraft, overdraft)
        uncertain = self._most_context - self._least_context + self._nccl
        self._short_by = max(self._short_by, overdraft - uncertain)

"""What each `--fault` does to a rank. The daemon is not told: it sees only what is measured."""

import os
import time

BACKWARD_DELAY_SECONDS = 0.36
LOADER_DELAY_SECONDS = 0.3
HANG_AT_STEP = 12
MEMORY_BUDGET_BYTES = 512_000_000
# The leak is freed here and starts again, so a demo that is left running does no harm.
MAX_LEAKED_BYTES = MEMORY_BUDGET_BYTES // 2

# What to tell the user. A fault of one rank goes to the last.
FAULTS = {
    "straggler": "Rank {rank} is slow in its backward pass, and the others wait for it.",
    "input": "Every rank's data loader is slow.",
    "hang": f"At step {HANG_AT_STEP}, rank {{rank}}'s loader blocks on a read that never returns.",
    "leak": f"Rank {{rank}} keeps each step's activations, in a budget of {MEMORY_BUDGET_BYTES // 10**6} MB.",
}


class Fault:
    def __init__(self, name: str | None, rank: int, size: int) -> None:
        self._name = name if name == "input" or rank == size - 1 else None
        self._kept: list[memoryview] = []

    def read_batch(self, step: int) -> None:
        if self._name == "input":
            time.sleep(LOADER_DELAY_SECONDS)
        elif self._name == "hang" and step == HANG_AT_STEP:
            reading_end, _ = os.pipe()
            os.read(reading_end, 1)

    def delay_backward(self) -> None:
        if self._name == "straggler":
            time.sleep(BACKWARD_DELAY_SECONDS)

    def after_step(self, activations: memoryview) -> None:
        if self._name == "leak":
            if (len(self._kept) + 1) * activations.nbytes > MAX_LEAKED_BYTES:
                self._kept.clear()
            self._kept.append(activations)

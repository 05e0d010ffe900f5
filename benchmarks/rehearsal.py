"""A rehearsal of an 8B Llama under FSDP2 at 64 ranks, beside a process that only imports what it does."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison
from stepwatch import standin
from tests.support.programs import ROOT, STEPWATCH

REHEARSE = (
    *(STEPWATCH, "rehearse", "--model", str(ROOT / "examples/models/llama-8b.json"), "--framework", "fsdp2"),
    *(
        "--world-size",
        "64",
        "--precision",
        "bf16-mixed",
        "--micro-batch-size",
        "1",
        "--sequence-length",
        "4096",
    ),
)
IMPORTS = "import torch.distributed.fsdp, transformers.models.llama.modeling_llama"


def _cost(*command: str) -> tuple[float, float]:
    """Seconds, and the MiB of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure(folder: Path) -> Iterator[Comparison]:
    standin.build_library()  # which only the first use pays for
    import_seconds, import_mib = _cost(sys.executable, "-c", IMPORTS)
    seconds, mib = _cost(*REHEARSE)
    yield Comparison("time", seconds, "the limit", 30, "s", 1)
    yield Comparison("time", seconds, "the imports alone", import_seconds, "s", 6)
    yield Comparison("host memory beyond the imports", mib - import_mib, "the limit", 4096, "MiB", 1)

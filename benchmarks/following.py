"""The watcher of `stepwatch run`, beside simulated ranks that each make a step a second."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.recorded_runs import STRAGGLER, opening_lines, simulated_steps
from benchmarks.usage import cpu_seconds, resident_mib
from stepwatch.runs import format
from tests.support.programs import ROOT, STEPWATCH

LIMITS = {8: 2, 1024: 50}  # percent of a core, by ranks
SETTLING_SECONDS, SECONDS = 70, 40  # the first fills the window


def _write(folder: Path, ranks: int) -> None:
    """As recorders do: each rank in its turn, and many ranks only every few seconds."""
    began, pause = time.monotonic(), max(1.0, format.write_seconds(ranks))
    fault = 20, 1e9
    steps = [list(simulated_steps(ranks, 300, fault, is_straggler)) for is_straggler in (False, True)]
    written = [0] * ranks
    for turn in range(10**9):
        time.sleep(max(0.0, began + turn * pause / ranks - time.monotonic()))
        rank, now = turn % ranks, time.monotonic() - began
        lines = [line.data for line in steps[rank == STRAGGLER][written[rank] :] if line.at <= now]
        with (folder / f"rank-{rank}-0.jsonl").open("ab") as file:
            file.write(
                b"".join(opening_lines(rank, ranks, {"started": time.time() - now}) * (turn < ranks) + lines)
            )
        written[rank] += len(lines)


def _watcher_of(folder: Path) -> int:
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if "stepwatch.watcher" in (words := path.read_text("latin-1")) and f"{folder}/" in words:
                return int(path.parent.name)
    raise RuntimeError("no watcher runs")


def measure(folder: Path) -> Iterator[Comparison]:
    for ranks, percent in LIMITS.items():
        run = folder / str(ranks)
        command = [STEPWATCH, "run", "--record", run, "--", sys.executable, "-m", __name__, run, str(ranks)]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, cwd=ROOT) as job:
            try:
                time.sleep(SETTLING_SECONDS)
                before = cpu_seconds(watcher := _watcher_of(run))
                time.sleep(SECONDS)
                used, mib = 100 * (cpu_seconds(watcher) - before) / SECONDS, resident_mib(watcher, peak=True)
                told = [line for line in (folder / "log").read_text().splitlines() if " on rank" in line[:60]]
            finally:
                job.kill()
        if not told or f"straggler on rank {STRAGGLER} " not in told[0]:
            raise RuntimeError(f"the log is wrong: {told}")
        yield Comparison(f"following {ranks:,} ranks", used, "the limit", percent, "% of a core", 1)
        yield Comparison(f"memory to follow {ranks:,} ranks", mib, "the limit", 1024, "MiB", 1)


if __name__ == "__main__":
    _write(Path(sys.argv[1]), int(sys.argv[2]))

"""`stepwatch report` on simulated day-long runs, and the size of a month's history."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.comparison import Comparison
from benchmarks.recorded_runs import STRAGGLER, write_run
from stepwatch.report.files import MAX_RANKS
from tests.support.programs import STEPWATCH

DAY = 86400
FAULT = 33_000, 34_800  # 30 minutes, which begin and end inside merged records
LIMITS = {1024: (60, 1024), 10_240: (300, 4096)}  # seconds and MiB, by ranks


class _Measured(NamedTuple):
    seconds: float
    mib: float  # at the peak
    date_error: float
    resolution: float


def _report(folder: Path, ranks: int) -> _Measured:
    resolution = write_run(folder, ranks, DAY, FAULT)
    with (folder / "report.json").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([STEPWATCH, "report", folder, "--json"], stdout=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        report = json.load(output)
    shutil.rmtree(folder)
    print(f"  {ranks:,} ranks took {usage.ru_utime + usage.ru_stime:.0f} s of CPU")
    found = [(finding["cause"], finding["rank"]) for finding in report["findings"]]
    if found != [("straggler", STRAGGLER)] or len(report["jobs"][0]["ranks"]) != ranks:
        raise RuntimeError(f"the report is wrong: {found[:10]}")
    dates = (report["findings"][0][key] - report["run"]["started"] for key in ("started", "ended"))
    error = max(abs(date - true) for date, true in zip(dates, FAULT, strict=True))
    return _Measured(seconds, usage.ru_maxrss / 1024, error, resolution)


def _refusal_seconds(folder: Path) -> float:
    folder.mkdir()
    for rank in range(MAX_RANKS + 1):
        (folder / f"rank-{rank}-0.jsonl").touch()
    started = time.perf_counter()
    done = subprocess.run([STEPWATCH, "report", folder], capture_output=True, text=True)
    if done.returncode != 1 or f"up to {MAX_RANKS:,}" not in done.stderr:
        raise RuntimeError(f"it was not refused: {done.stderr[:200]}")
    return time.perf_counter() - started


def measure(folder: Path) -> Iterator[Comparison]:
    for ranks, (seconds, mib) in LIMITS.items():
        day, measured = f"a day of {ranks:,} ranks", _report(folder / "day", ranks)
        yield Comparison(f"time for {day}", measured.seconds, "the limit", seconds, "s", 1)
        yield Comparison(f"memory for {day}", measured.mib, "the limit", mib, "MiB", 1)
        subject = f"error in the dates of a fault in {day}"
        yield Comparison(subject, measured.date_error, "the record's resolution", measured.resolution, "s", 1)
    yield Comparison("refusing too many ranks", _refusal_seconds(folder / "many"), "the limit", 5, "s", 1)
    write_run(folder / "month", 1, 30 * DAY)
    size = sum(path.stat().st_size for path in (folder / "month").iterdir()) / 1e6
    yield Comparison("a month of one rank", size, "the limit", 20, "MB", 1)

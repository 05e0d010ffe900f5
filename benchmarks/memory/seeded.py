"""Seeded jobs, each planned and rehearsed: `python -m benchmarks.memory.seeded [--seed N] [GENERATOR...]`.

It fails unless the plans are within 2% of the rehearsals at the median, and within 5% for nine in ten.
"""

import argparse
import hashlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.memory import parallel_jobs, tuning_jobs
from benchmarks.memory.table import ninth_decile
from stepwatch.jobspec import job_from_mapping
from stepwatch.model.memory import predict
from stepwatch.model.peak import Peak
from tests.support.programs import STEPWATCH

MOST_MEDIAN_ERROR, MOST_NINTH_DECILE_ERROR = 0.02, 0.05
Job = dict[str, Any]  # job keys, but `model` is the contents of a config.json
GENERATORS: dict[str, Callable[[random.Random], Iterable[Job]]] = {
    "tuning": tuning_jobs.jobs,
    "parallel": parallel_jobs.jobs,
}


@dataclass(frozen=True)
class Comparison:
    job: Job
    plan: Peak
    rehearsal: dict[str, Any]

    @property
    def error(self) -> float:
        return self.plan.allocated_bytes / self.rehearsal["peak_allocated_bytes"] - 1

    def __str__(self) -> str:
        keys = " ".join(f"{key}={value}" for key, value in self.job.items() if key != "model")
        size = self.rehearsal["peak_allocated_bytes"] / 1e9
        return f"{self.error:+7.2%} of {size:5.1f} GB  {self.job['model']['model_type']} {keys}"


def compare(job: Job, cache: Path | None = None) -> Comparison:
    """`cache` is a folder that keeps rehearsals, for use while only the planner changes."""
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "config.json")).write_text(json.dumps(job["model"]))
        keys = {key: str(value) for key, value in {**job, "model": model}.items()}
        name = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]
        if not (kept := Path(cache or folder, f"{name}.json")).exists():
            flags = [f"--{key}={value}" for key, value in keys.items()]
            command = [STEPWATCH, "rehearse", "--json", "--gpu", "H200", *flags]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{keys}: {done.stderr}")
            kept.write_text(done.stdout)
        prediction = predict(job_from_mapping(keys, Path()).resolve())
        if prediction.peak is None:
            raise RuntimeError(f"{keys}: {prediction.why_no_peak}")
        return Comparison(job, prediction.peak, json.loads(kept.read_text())[0])


def summarize(name: str, comparisons: Sequence[Comparison]) -> bool:
    errors = [abs(each.error) for each in comparisons]
    median, decile = statistics.median(errors), ninth_decile(errors)
    print(f"{name}: {len(errors)} jobs, median {median:.2%}, 9 in 10 {decile:.2%}, worst {max(errors):.2%}")
    return median <= MOST_MEDIAN_ERROR and decile <= MOST_NINTH_DECILE_ERROR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", help=f"of {', '.join(GENERATORS)}; all by default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="a folder that keeps rehearsals between runs")
    options = parser.parse_args()
    if unknown := set(options.generators) - set(GENERATORS):
        parser.error(f"no generator is called {', '.join(unknown)}")
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    passed = []
    with ThreadPoolExecutor(options.processes) as pool:
        for name in options.generators or GENERATORS:
            jobs, comparisons = GENERATORS[name](random.Random(options.seed)), []
            for comparison in pool.map(lambda job: compare(job, options.cache), jobs):
                print(comparison, flush=True)
                comparisons.append(comparison)
            passed.append(summarize(name, comparisons))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

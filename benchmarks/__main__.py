"""Runs benchmarks. Each is a module here whose `measure(folder)` yields comparisons."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import click

BENCHMARKS = (
    "sampling",
    "ingest",
    "scrape",
    "soak",
    "memory_bound",
    "cluster",
    "one_job",
    "containers",
    "step_overhead",
    "fsdp_overhead",
    "report_time",
    "following",
    "start_up",
    "plan_time",
    "rehearsal",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*BENCHMARKS, "large_cluster"]))
def main(names: tuple[str, ...]) -> None:
    """Prints each ratio, and exits with 1 if any misses its target."""
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    all_met = True
    for name in names or BENCHMARKS:
        print(f"\n{name}")
        with tempfile.TemporaryDirectory(prefix="sw") as folder:
            os.environ["STEPWATCH_RUNS"] = os.path.join(folder, "runs")
            for comparison in importlib.import_module(f"benchmarks.{name}").measure(Path(folder)):
                print(f"  {comparison}", flush=True)
                all_met &= comparison.is_met
    sys.exit(0 if all_met else 1)


main()

"""`cluster` with 4,096 GPUs: its job of 1,024, and 384 nodes whose own jobs come and go."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import cluster
from benchmarks.comparison import Comparison


def measure(folder: Path) -> Iterator[Comparison]:
    return cluster.measure(folder, small_jobs=384)

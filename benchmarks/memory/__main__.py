"""Prints the accuracy of the planner and of rehearsals, and rewrites the manual's tables and plot."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from matplotlib.figure import Figure

from benchmarks.memory import rehearsed
from benchmarks.memory.rows import load
from benchmarks.memory.table import FRAMEWORKS, groups, table
from tests.support.programs import ROOT

rows = load()
print(table(rows))
page = ROOT / "docs/accuracy.md"
page.write_text(re.sub(r"\| jobs \|.*\n(\|.*\n)+", lambda _: table(rows) + "\n", page.read_text()))

figure = Figure(figsize=(9, 4), layout="constrained")
sizes, errors = figure.subplots(1, 2)
for framework, marker in zip(FRAMEWORKS, "os^Dv", strict=True):
    group = groups(rows)[framework]
    measured = [row.measured / 1e9 for row in group]
    predicted = [row.peak.allocated_bytes / 1e9 for row in group]
    style = {"marker": marker, "s": 18, "alpha": 0.75, "label": framework}
    sizes.scatter(measured, predicted, **style)
    errors.scatter(measured, [100 * (p / m - 1) for p, m in zip(predicted, measured, strict=True)], **style)
sizes.axline((1, 1), (10, 10), color="grey", linewidth=0.7)
errors.axhline(0, color="grey", linewidth=0.7)
sizes.set(xscale="log", yscale="log", xlabel="measured peak (GB)", ylabel="predicted peak (GB)")
errors.set(xscale="log", xlabel="measured peak (GB)", ylabel="error (%)")
sizes.legend()
figure.savefig(ROOT / "docs/memory-accuracy.png", dpi=100)

jobs = [row for row in rows if row.cells["offload"] == "none"]
rehearsals = []
with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
    for rehearsal in pool.map(rehearsed.rehearse, [*jobs, *load("out_of_memory.csv")]):
        print(rehearsal, flush=True)
        rehearsals.append(rehearsal)
ran, failed = rehearsals[: len(jobs)], rehearsals[len(jobs) :]
summary = f"{rehearsed.table(ran)}\n\n{rehearsed.verdicts(ran, failed)}\n"
print(summary, "The misses:", *(each for each in ran if not each.is_close), sep="\n")
page.write_text(re.sub(r"\| rehearsed jobs \|.*\n(\|.*\n)+\n.*\n", lambda _: summary, page.read_text()))

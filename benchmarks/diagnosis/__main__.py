"""Prints the table in docs/accuracy.md. Exits 1 if a target is missed."""

import argparse
import sys
from collections import Counter

from benchmarks.diagnosis.jobs import CAUSES, Job
from benchmarks.diagnosis.trial import findings_of, is_named

LEAST_COST, NAMED_TARGET, QUIET_TARGET = 0.15, 0.95, 0.99


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=520)
    parser.add_argument("--seed", type=int, default=0, help="of the first job")
    options = parser.parse_args()
    kinds = [*CAUSES, None, None, None, None]
    jobs, costly, named, mixed = (Counter[str | None]() for _ in range(4))
    for seed in range(options.seed, options.seed + options.jobs):
        job = Job(seed, kinds[seed % len(kinds)])
        found, fault = findings_of(job), job.fault
        jobs[fault] += 1
        if fault and job.cost <= LEAST_COST:
            continue
        is_right = is_named(job, found) if fault else not found
        costly[fault] += bool(fault)
        named[fault] += is_right
        mixed[fault] += bool(fault and found.keys() - {CAUSES[fault]})
        if not is_right:
            print(
                f"seed {seed}, {fault}, {job.size} ranks, cost {job.cost:.0%}: {list(found)}", file=sys.stderr
            )
    quiet = named.pop(None, 0)
    print("| fault | jobs | costing over 15% | of those, named | with another cause too |")
    print("|---|---|---|---|---|")
    for fault in CAUSES:
        print(f"| {fault} | {jobs[fault]} | {costly[fault]} | {named[fault]} | {mixed[fault]} |")
    print(f"| all | {jobs.total() - jobs[None]} | {costly.total()} | {named.total()} | {mixed.total()} |")
    print(f"\nOf {jobs[None]} healthy jobs, {jobs[None] - quiet} raised a finding.")
    return int(named.total() < NAMED_TARGET * costly.total() or quiet < QUIET_TARGET * jobs[None])


if __name__ == "__main__":
    sys.exit(main())

"""A real Prometheus with an hour of a simulated 1,024-GPU job: its rules, the dashboards, and its size."""

import json
import math
import os
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.cluster import history
from benchmarks.cluster.fleet import GPUS, GPUS_A_NODE, SCRAPE_SECONDS, STRAGGLER, Copy, serving
from benchmarks.comparison import Comparison
from benchmarks.usage import resident_mib
from tests.support.daemon import Scrape, fetch
from tests.support.dashboards import Query, queries
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

HISTORY_SECONDS = 3600
TURNS = 3
# The simulated job has no rehearsal, and its straggler is no single daemon's finding.
WITHOUT_DATA = ("What to change first", "Step time: expected and actual")
FLAGS = ("--web.enable-remote-write-receiver", "--web.enable-admin-api")


def measure(folder: Path, small_jobs: int = 0) -> Iterator[Comparison]:
    started_at = int(time.time()) - HISTORY_SECONDS
    with serving(started_at, small_jobs) as nodes, Prometheus(folder, flags=FLAGS) as prometheus:
        history.fill(prometheus, nodes, started_at)
        prometheus.configure([node.port for node in nodes], history.RULE_FILES, f"{SCRAPE_SECONDS}s")
        prometheus.process.send_signal(signal.SIGHUP)
        wait_for(lambda: prometheus.query(f"sum(up) == {len(nodes)}"), 120)
        gpus = GPUS + small_jobs * GPUS_A_NODE
        timed = list(_time_rules(prometheus))
        _check_verdict(prometheus, nodes[STRAGGLER // GPUS_A_NODE])
        for dashboard in ("fleet", "job"):
            timed += _time_dashboard(prometheus, dashboard)
        _print_size(prometheus, gpus)
    return (replace(each, peer=each.peer * gpus / GPUS) for each in timed)  # a second for each 1,024 GPUs


def _within_a_second(subject: str, seconds: list[float]) -> Comparison:
    return Comparison(subject, statistics.median(seconds) * 1000, "the limit", 1000, "ms", 1)


def _own_metric(prometheus: Prometheus, name: str) -> float:
    text = fetch(f"{prometheus.url}/metrics").read().decode()
    return sum(sample.value for sample in Scrape(text).series(name))


def _time_rules(prometheus: Prometheus) -> Iterator[Comparison]:
    """By Prometheus's own account, while it scrapes. The window is whole intervals, for the rates' sake."""
    counters = ("process_cpu_seconds_total", "prometheus_tsdb_head_samples_appended_total")
    before, began = [_own_metric(prometheus, name) for name in counters], time.monotonic()
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    for tick in range(TURNS * 3):
        time.sleep(max(0, began + (tick + 1) * SCRAPE_SECONDS / 3 - time.monotonic()))
        for group in prometheus.api("rules")["groups"]:
            if failed := [rule for rule in group["rules"] if rule["health"] == "err"]:
                raise RuntimeError(f"rules failed: {failed}")
            if group["evaluationTime"]:
                seconds[group["name"]][group["lastEvaluation"]] = group["evaluationTime"]
    cores, samples = (
        (_own_metric(prometheus, name) - earlier) / (time.monotonic() - began)
        for name, earlier in zip(counters, before, strict=True)
    )
    print(f"  scraping and rules: {samples:,.0f} samples a second, {cores:.2f} of a core")
    for name, evaluations in sorted(seconds.items()):
        yield _within_a_second(f"rule group {name}", list(evaluations.values()))


def _check_verdict(prometheus: Prometheus, slow_node: Copy) -> None:
    """The recorded series comes from comparing nodes, so the daemon's own finding cannot stand in for it."""
    for query in ("rank:stepwatch_straggler_seconds:excess", 'ALERTS{alertname="StepwatchStraggler"}'):
        named = [(labels["rank"], labels["instance"]) for labels, _ in prometheus.query(query)]
        if named != [(str(STRAGGLER), slow_node.instance)]:
            raise RuntimeError(f"the straggler is rank {STRAGGLER}, but {query} names {named}")
    if (judged := prometheus.value("training_job:stepwatch_ranks_judged:count")) != GPUS:
        raise RuntimeError(f"the rules judged {judged} ranks")


def _time_dashboard(prometheus: Prometheus, name: str) -> Iterator[Comparison]:
    """The three slowest queries, and any other that misses."""
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    (job,) = (each for each in prometheus.api("label/training_job/values") if not each.startswith("small-"))
    for _ in range(TURNS):
        for query in queries(name, int(time.time()), scrape_interval=SCRAPE_SECONDS, training_job=job):
            if query.title not in WITHOUT_DATA:
                seconds[query.title, query.key].append(_time_query(prometheus, query))
    medians = {query: statistics.median(each) for query, each in seconds.items()}
    print(f"  {name}: {len(medians)} queries, {sum(medians.values()):.1f} s one after another")
    for place, (title, key) in enumerate(sorted(medians, key=medians.__getitem__, reverse=True)):
        comparison = _within_a_second(f"{name}, {title} ({key})", seconds[title, key])
        if place < 3 or not comparison.is_met:
            yield comparison


def _time_query(prometheus: Prometheus, query: Query) -> float:
    began = time.perf_counter()
    rows = query.run(prometheus)
    seconds = time.perf_counter() - began
    if not rows:
        raise RuntimeError(f"{query.title} ({query.key}) returned nothing")
    if query.path == "query_range":
        covered = max(len(values) for _, values in rows) * query.parameters["step"]
        if covered < 0.9 * HISTORY_SECONDS or not all(math.isfinite(v) for _, vs in rows for v in vs):
            raise RuntimeError(f"{query.title} ({query.key}) has gaps")
    return seconds


def _print_size(prometheus: Prometheus, gpus: int) -> None:
    series = _own_metric(prometheus, "prometheus_tsdb_head_series")
    peak = resident_mib(prometheus.process.pid, peak=True)
    print(f"  {series:,.0f} series, {series / gpus:.1f} a GPU; peak memory {peak:,.0f} MiB")
    # A snapshot writes what is in memory as a block, index included.
    name = json.load(fetch(f"{prometheus.url}/api/v1/admin/tsdb/snapshot", b"", 600))["data"]["name"]
    blocks = prometheus.folder / "tsdb/snapshots" / name
    samples = sum(json.loads(meta.read_text())["stats"]["numSamples"] for meta in blocks.glob("*/meta.json"))
    size = sum(path.stat().st_size for path in blocks.rglob("*") if path.is_file())
    print(f"  {samples:,} samples, {size / samples:.2f} bytes each; load average {os.getloadavg()[0]:.1f}")

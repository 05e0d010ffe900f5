"""Gives Prometheus the past: the nodes' series, and what the recording rules would have made of them."""

import re
import time
from collections import defaultdict

import yaml

from benchmarks.cluster import remote_write
from benchmarks.cluster.fleet import SCRAPE_SECONDS, Copy, Original
from tests.support.programs import ROOT
from tests.support.prometheus import Prometheus

# The other files read the verdicts.
RULE_FILES = sorted(
    (ROOT / "prometheus/rules").glob("*.yml"), key=lambda path: (path.stem != "verdicts", path)
)
# Prometheus refuses a sample that is an hour older than its newest, so the past goes in piece by piece.
SCRAPES_A_PIECE = 60
MOST_BEHIND = 1  # scrapes, as a large cluster's can take as long to write as to happen


def fill(prometheus: Prometheus, nodes: list[Copy], started_at: int) -> None:
    """From Unix time `started_at` until it has caught up with the clock."""
    done = 0
    # By node or rule, the series that the last piece left open.
    live: dict[object, set[bytes]] = defaultdict(set)
    while (due := int(time.time() - started_at) // SCRAPE_SECONDS + 1) > done + MOST_BEHIND:
        numbers = range(done, min(due, done + SCRAPES_A_PIECE))
        times = {number: started_at + number * SCRAPE_SECONDS for number in numbers}
        _write_scrapes(prometheus, nodes, times, live)
        _write_recorded(prometheus, list(times.values()), live)
        done = numbers.stop


def _write_scrapes(
    prometheus: Prometheus, nodes: list[Copy], times: dict[int, int], live: dict[object, set[bytes]]
) -> None:
    encoded = {original: _samples_by_series(original, times) for original in {n.original for n in nodes}}
    end = remote_write.samples([(min(times.values()), None)])
    for node in nodes:
        samples, target = encoded[node.original], {"job": "stepwatch", "instance": node.instance}
        names = node.relabel("\n".join(samples), min(times)).splitlines()
        labels = [remote_write.labels({**_labels_in(name), **target}) for name in names]
        ended = (each + end for each in live[node].difference(labels))
        remote_write.write(prometheus, [*map(bytes.__add__, labels, samples.values()), *ended])
        live[node] = set(labels)


def _samples_by_series(original: Original, times: dict[int, int]) -> dict[str, bytes]:
    points = defaultdict(list)
    for number, at in times.items():
        for line in original.scrape(number).splitlines():
            if not line.startswith("#"):
                series, _, value = line.rpartition(" ")
                points[series].append((at, float(value)))
    return {series: remote_write.samples(each) for series, each in points.items()}


def _labels_in(series: str) -> dict[str, str]:
    name, _, labels = series.partition("{")
    return {"__name__": name, **dict(re.findall(r'(\w+)="([^"]*)"', labels))}


def _write_recorded(prometheus: Prometheus, times: list[int], live: dict[object, set[bytes]]) -> None:
    groups = (group for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"])
    span = {"start": times[0], "end": times[-1], "step": SCRAPE_SECONDS}
    for place, rule in enumerate(rule for group in groups for rule in group["rules"] if "record" in rule):
        series: dict[bytes, dict[int, float]] = {labels: {} for labels in live[place]}
        for row in prometheus.api("query_range", query=rule["expr"], **span)["result"]:
            labels = remote_write.labels({**row["metric"], "__name__": rule["record"]})
            series[labels] = {at: float(value) for at, value in row["values"]}
        written = []
        for labels, values in series.items():
            present = {*values, times[0] - SCRAPE_SECONDS} if labels in live[place] else values
            points = ((at, values.get(at)) for at in times if at in present or at - SCRAPE_SECONDS in present)
            written.append(labels + remote_write.samples(points))
        remote_write.write(prometheus, written)
        live[place] = {labels for labels, values in series.items() if times[-1] in values}

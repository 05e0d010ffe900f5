"""A snapshot as Prometheus text or OpenMetrics."""

import io
import itertools
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from prometheus_client import Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Sample

from stepwatch.daemon.metrics.daemon import DAEMON
from stepwatch.daemon.metrics.dcgm import DCGM
from stepwatch.daemon.metrics.diagnosis import DIAGNOSIS, FINDINGS
from stepwatch.daemon.metrics.family import Distribution, Family, Labels, Scope, Value
from stepwatch.daemon.metrics.gpus import FAULTS, GPUS, HOLDERS
from stepwatch.daemon.metrics.jobs import JOBS
from stepwatch.daemon.metrics.pace import PACE, STAGES, THRESHOLDS
from stepwatch.daemon.metrics.ranks import PLACES, RANKS
from stepwatch.daemon.metrics.scores import SCORES
from stepwatch.engine.snapshot import Snapshot

SCOPES: tuple[Scope[Any], ...] = (
    DAEMON,
    GPUS,
    FAULTS,
    HOLDERS,
    JOBS,
    PLACES,
    RANKS,
    SCORES,
    FINDINGS,
    DIAGNOSIS,
    PACE,
    STAGES,
    THRESHOLDS,
    DCGM,
)
SAMPLES_A_PIECE = 1000
HEADER_LINES = 2  # HELP and TYPE
_process = ProcessCollector(namespace="stepwatch", registry=None)


def render(snapshot: Snapshot, accept: str = "") -> tuple[bytes, str]:
    """The body and its content type, in the format that the Accept header asks for."""
    try:
        encoder, content_type = choose_encoder(accept)
    except (TypeError, ValueError):  # a version that is not a number
        encoder, content_type = choose_encoder("")

    def encoded(*metrics: Metric) -> bytes:
        return encoder(SimpleNamespace(collect=lambda: metrics))

    body, end = io.BytesIO(), encoded()  # OpenMetrics ends with a line of its own
    for pieces in _families(snapshot):
        for number, metric in enumerate(pieces):
            text = encoded(metric).removesuffix(end)
            body.write(text.split(b"\n", HEADER_LINES)[-1] if number else text)
    body.write(encoded(*_process.collect()))
    return body.getvalue(), content_type


def _families(snapshot: Snapshot) -> Iterator[Iterator[Metric]]:
    for scope in SCOPES:
        found = scope.subjects(snapshot)
        subjects = [(_named(scope.labels, values), subject) for values, subject in found]
        for family in scope.families:
            yield _pieces(scope.prefix + family.name, family, subjects)


def _named(names: tuple[str, ...], values: Labels) -> dict[str, str]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def _pieces(name: str, family: Family[Any], subjects: list[tuple[dict[str, str], Any]]) -> Iterator[Metric]:
    """The encoders take several times the memory of their output, so they get a few samples at a time."""
    samples = (
        s for labels, subject in subjects for s in _samples(name, family, labels, family.read(subject))
    )
    while piece := list(itertools.islice(samples, SAMPLES_A_PIECE)):
        metric = Metric(name.removesuffix("_total"), family.help, family.kind)
        metric.samples = piece
        yield metric


def _samples(name: str, family: Family[Any], labels: dict[str, str], value: Value) -> Iterator[Sample]:
    if isinstance(value, float | int):
        if math.isfinite(value):
            yield Sample(name, labels, value)
    elif isinstance(value, Distribution):
        for bound, count in zip((*value.bounds, "+Inf"), itertools.accumulate(value.counts), strict=True):
            yield Sample(f"{name}_bucket", {**labels, "le": str(bound)}, count)
        yield Sample(f"{name}_count", labels, sum(value.counts))
        yield Sample(f"{name}_sum", labels, value.total)
    elif value:
        for key, each in value.items():
            own = _named(family.labels, key if isinstance(key, tuple) else (str(key),))
            if math.isfinite(each):
                yield Sample(name, {**labels, **own}, each)

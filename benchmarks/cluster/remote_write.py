"""Prometheus's remote write: protobuf in snappy. So little of either is needed that no library is used."""

import functools
import struct
from collections.abc import Iterable, Mapping

from tests.support.daemon import fetch
from tests.support.prometheus import Prometheus
from tests.support.protobuf import field, varint

_DOUBLE = struct.Struct("<d").pack
_STALE = struct.pack("<Q", 0x7FF0000000000002)  # the NaN with which Prometheus ends a series


def samples(points: Iterable[tuple[int, float | None]]) -> bytes:
    """From pairs of Unix seconds and value. None ends the series."""
    return b"".join(
        field(2, b"\x09" + (_STALE if value is None else _DOUBLE(value)) + b"\x10" + varint(at * 1000))
        for at, value in points
    )


def labels(names_and_values: Mapping[str, str]) -> bytes:
    return b"".join(_label(name, value) for name, value in sorted(names_and_values.items()) if value)


def write(prometheus: Prometheus, series: Iterable[bytes]) -> None:
    """Each series is its `labels` and then its `samples`."""
    if request := b"".join(field(1, each) for each in series):
        one_literal = varint(len(request)) + b"\xfc" + struct.pack("<I", len(request) - 1) + request
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        fetch(f"{prometheus.url}/api/v1/write", one_literal, **headers).close()


@functools.cache
def _label(name: str, value: str) -> bytes:
    return field(1, field(1, name) + field(2, value))

"""The collectives and messages that a rank has issued, so that the ranks of a stuck job can be compared."""

from __future__ import annotations

import functools
import json
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, Optional

from stepwatch.client.sampling.stacks import Site, frame_to_wire
from stepwatch.wire.limits import MAX_CALLS, MAX_GROUPS, MAX_LINKS, MAX_MEMBER_RANGES
from stepwatch.wire.lines import as_label

CALLS_KEPT = 1024  # a host may be this far ahead of its GPU
Call = tuple[str, Optional[int], Site]  # noqa: UP045 (the operation, and the bytes that all ranks must agree on)


class GroupLog:
    def __init__(self, name: str, size: int, members: Sequence[int] | None) -> None:
        self.name, self.size, self.members = as_label(name) or "unnamed", size, members
        self.ranges = _ranges(members) if members else None
        self.issued = 0
        self.calls: deque[Call] = deque(maxlen=CALLS_KEPT)

    def to_wire(self, unreached: int | None, most_runs: int) -> dict[str, object]:
        issued, calls = self.issued, list(self.calls.copy())
        keys: dict[str, object] = {"group": self.name, "size": self.size, "issued": issued}
        if calls:
            keys["op"] = calls[-1][0]
        if unreached is not None:
            keys["reached"] = max(0, issued - unreached)
        if most_runs:
            reached = calls[: max(0, len(calls) - (unreached or 0))]
            keys.update(members=self.ranges, calls=_runs(reached, issued - (unreached or 0), most_runs))
        return keys

    def last_heartbeat(self) -> bytes:
        """A heartbeat with the newest call alone."""
        return _last_heartbeat(self, self.calls[-1]) % (self.issued, self.issued)


class Link:
    """Messages to or from one peer."""

    def __init__(self) -> None:
        self.count = 0
        self.site: Site = None


class CallLog:
    def __init__(self) -> None:
        self.groups: dict[str, GroupLog] = {}
        self.links: dict[tuple[str, int], Link] = {}  # by operation and peer

    def add_group(self, name: str, size: int, members: Sequence[int] | None) -> GroupLog | None:
        if len(self.groups) >= MAX_GROUPS:
            return None
        return self.groups.setdefault(name, GroupLog(name, size, members))

    def add_message(self, op: str, peer: int, site: Site) -> None:
        if (op, peer) not in self.links and len(self.links) < MAX_LINKS:
            self.links[op, peer] = Link()
        if link := self.links.get((op, peer)):
            link.count, link.site = link.count + 1, site

    def to_wire(self, unreached: Counter[Any] | None, most_runs: int = MAX_CALLS) -> dict[str, object]:
        """`unreached` counts, by group or link, what the host has issued and its device has not come to."""
        groups = [
            group.to_wire(None if unreached is None else unreached[name], most_runs)
            for name, group in list(self.groups.items())
            if group.issued
        ]
        links = [
            {
                "op": op,
                "peer": peer,
                "reached": max(0, link.count - (unreached[op, peer] if unreached else 0)),
                "site": link.site and frame_to_wire(link.site),
            }
            for (op, peer), link in (list(self.links.items()) if most_runs else ())
        ]
        return {"groups": groups or None, "links": links or None}


def _runs(calls: list[Call], last_number: int, most: int) -> list[dict[str, Any]]:
    """The newest last. Earlier calls of one operation from one line join, as DDP's buckets do."""
    runs: list[dict[str, Any]] = []
    later = None
    for number, (op, size, site) in zip(range(last_number, 0, -1), reversed(calls)):  # noqa: B905
        if (op, site) == later and len(runs) > 1:
            run = runs[-1]
            run.update(number=number, count=run["count"] + 1, bytes=size if size == run["bytes"] else None)
        elif len(runs) < most:
            runs.append(
                {"number": number, "count": 1, "op": op, "bytes": size, "site": site and frame_to_wire(site)}
            )
        else:
            break
        later = op, site
    return runs[::-1]


@functools.lru_cache(maxsize=256)
def _last_heartbeat(group: GroupLog, call: Call) -> bytes:
    """With a gap for the count, and one for the call's number."""
    keys = {"group": group.name, "size": group.size, "members": group.ranges}
    run = {key: value for key, value in _runs([call], 1, 1)[0].items() if key != "number"}
    group_keys, call_keys = (json.dumps(each)[1:-1].replace("%", "%%").encode() for each in (keys, run))
    line = b'{"type":"heartbeat","last":true,"groups":[{%s,"issued":%%d,"calls":[{"number":%%d,%s}]}]}\n'
    return line % (group_keys, call_keys)


def _ranges(members: Sequence[int]) -> list[list[int]] | None:
    """Each is a first rank, a count and a stride."""
    ranges: list[list[int]] = []
    for rank in sorted(members):
        if ranges and ranges[-1][1] == 1:
            ranges[-1][1:] = 2, rank - ranges[-1][0]
        elif ranges and rank == ranges[-1][0] + ranges[-1][1] * ranges[-1][2]:
            ranges[-1][1] += 1
        else:
            ranges.append([rank, 1, 1])
    return ranges if len(ranges) <= MAX_MEMBER_RANGES else None

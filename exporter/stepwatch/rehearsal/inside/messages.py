"""Objects and shapes that ranks send each other. Between ranks that are played, they go through files."""

from __future__ import annotations

import copy
import pickle
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from stepwatch.rehearsal.inside.folder import Part

MOST_ELEMENTS = 1024  # of a tensor that describes others


class Messages:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._counts: Counter[str] = Counter()

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {
            "all_gather_object": self._all_gather,
            "gather_object": self._gather,
            "broadcast_object_list": self._broadcast,
            "send_object_list": self._send_objects,
            "recv_object_list": self._receive_objects,
            "send": self._send,
            "recv": self._receive,
        }

    def _all_gather(self, _: Any, given: dict[str, Any]) -> None:
        self._fill(given["object_list"], given["obj"])

    def _gather(self, _: Any, given: dict[str, Any]) -> None:
        self._fill(given.get("object_gather_list") or [], given["obj"])

    def _fill(self, gathered: list[Any], own: Any) -> None:
        if len(gathered) > 1:
            self._part.assume("objects that are gathered from other ranks are taken to equal this rank's")
        gathered[:] = [copy.deepcopy(own) for _ in gathered]

    def _broadcast(self, _: Any, given: dict[str, Any]) -> None:
        """Only rank 0 is sure to be played."""
        source, members = (
            _peer(given, "src") or 0,
            dist.get_process_group_ranks(given.get("group") or dist.group.WORLD),
        )
        channel = f"broadcast-{zlib.crc32(repr(members).encode())}"
        if source == self._part.rank == 0:
            self._post(channel, given["object_list"])
        elif source == 0:
            given["object_list"][:] = self._take(channel)
        elif source != self._part.rank:
            self._part.assume(f"objects that rank {source} would broadcast are left as they were")

    def _send_objects(self, _: Any, given: dict[str, Any]) -> None:
        self._post(f"{self._part.rank}-to-{_peer(given, 'dst')}", given["object_list"])

    def _receive_objects(self, _: Any, given: dict[str, Any]) -> int:
        source, given["object_list"][:] = self._take_from_peer(given)
        return source

    def _send(self, original: Any, given: dict[str, Any]) -> Any:
        if _describes_others(given["tensor"]):
            self._post(f"{self._part.rank}-to-{_peer(given, 'dst')}", given["tensor"].cpu())
        return original(**given)

    def _receive(self, original: Any, given: dict[str, Any]) -> Any:
        result = original(**given)
        if _describes_others(given["tensor"]):
            given["tensor"].copy_(self._take_from_peer(given)[1])
        return result

    def _take_from_peer(self, given: dict[str, Any]) -> tuple[int, Any]:
        if (source := _peer(given, "src")) is None:
            self._part.fail("the script receives from any rank, and a rehearsal cannot know which to play")
        self._part.folder.ask_for_rank(source)
        return source, self._take(f"{source}-to-{self._part.rank}")

    def _post(self, channel: str, value: object) -> None:
        self._part.folder.write(self._next(channel), pickle.dumps(value))

    def _take(self, channel: str) -> Any:
        return pickle.loads(self._part.folder.wait_for(self._next(channel)))

    def _next(self, channel: str) -> str:
        self._counts[channel] += 1
        return f"message-{channel}-{self._counts[channel]}"


def _peer(given: dict[str, Any], end: str) -> int | None:
    """As a rank of the world."""
    if (in_group := given.get(f"group_{end}")) is not None:
        return int(dist.get_global_rank(given.get("group") or dist.group.WORLD, in_group))
    return given.get(end)


def _describes_others(tensor: Any) -> bool:
    return not tensor.is_floating_point() and tensor.numel() <= MOST_ELEMENTS

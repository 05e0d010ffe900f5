"""What came before an allocation failed. The host knows it best, as it may be far ahead of its records."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from stepwatch.client.pytorch.inventory import Inventory
from stepwatch.client.pytorch.stored import has_type, modules_of, plain, states_of, stored, unobserved
from stepwatch.client.sampling.stacks import Site, call_site

MAX_FLOORS, RECENT_FLOORS = 48, 12
LEAST_RISE = 0.25  # of the whole rise, in each of its halves; a single jump is not a leak
MAX_LOADED = 100_000


class Floors:
    """The least memory held between steps, over stretches that grow with the run."""

    def __init__(self) -> None:
        self._floors: list[tuple[int, int]] = []  # bytes, and the step
        self._recent: deque[tuple[int, int]] = deque(maxlen=RECENT_FLOORS)
        self._width, self._until = 1, 0

    def add(self, step: int, held: int) -> None:
        floors = self._floors
        self._recent.append((held, step))
        if step >= self._until:
            if len(floors) >= MAX_FLOORS:
                floors[:] = map(min, floors[::2], floors[1::2])
                self._width *= 2
            floors.append((held, step))
            self._until = step + self._width
        elif held < floors[-1][0]:
            floors[-1] = held, step

    def leak(self) -> dict[str, float]:
        """Over the longest of the last stretches in which memory rose all the way."""
        floors, recent = self._floors, list(self._recent)
        parts = (floors[-len(floors) // part :] for part in (1, 2, 4))
        for span in (*(part for part in parts if len(part) >= RECENT_FLOORS), recent):
            if (count := len(span)) < 3:
                continue
            thirds = [span[count * at // 3 : count * (at + 1) // 3] for at in range(3)]
            first, middle, last = map(min, thirds)
            least = LEAST_RISE * (last[0] - first[0])
            if last[0] > max(thirds[0])[0] and min(middle[0] - first[0], last[0] - middle[0]) >= least:
                rate = (last[0] - middle[0]) / (last[1] - middle[1])
                return {"leaked": recent[-1][0] - min(floors)[0], "leaked_a_step": rate}
        return {}


class Batches:
    """The elements in each batch of training."""

    def __init__(self) -> None:
        self.open = 0  # the one that has yet to prove that it fits
        self._count = self._sum = self._largest = 0

    def begin(self, elements: int) -> None:
        if fitted := self.open:
            self._count += 1
            self._sum += fitted
            if fitted > self._largest:
                self._largest = fitted
        self.open = elements

    def outlier(self) -> dict[str, float]:
        return (
            {"batch_over_usual": self.open * self._count / self._sum} if 0 < self._largest < self.open else {}
        )


class Loaded:
    """What files were loaded onto a GPU, without keeping any of it alive."""

    def __init__(self) -> None:
        self._storages: list[tuple[weakref.ref[Any], Site]] = []

    def add(self, result: object) -> None:
        with unobserved():
            if storages := list(_storages_in(result)):
                site, living = (
                    call_site(sys._getframe()),
                    [each for each in self._storages if each[0]() is not None],
                )
                self._storages = [*living, *((weakref.ref(each), site) for each in storages)][-MAX_LOADED:]

    def spare(self, inventory: Inventory) -> tuple[int, Site]:
        """The bytes that are still held and are no model's or optimizer's, and the line that loaded most."""
        if not self._storages:
            return 0, None
        modules = modules_of(*inventory.modules.living())
        state = [stored(module, name) for module in modules for name in ("_parameters", "_buffers")]
        state += [each for optimizer in inventory.built.living() for _, each in states_of(optimizer)]
        sizes: dict[Site, int] = {}
        with unobserved():
            seen = {each.data_ptr() for each in _storages_in(state)}
            for reference, site in self._storages:
                if (storage := reference()) is not None and storage.data_ptr() not in seen:
                    seen.add(storage.data_ptr())
                    sizes[site] = sizes.get(site, 0) + storage.nbytes()
        return sum(sizes.values()), max(sizes, key=sizes.__getitem__, default=None)


def _storages_in(root: object) -> Iterator[Any]:
    """Of plain tensors on a GPU, in dictionaries, lists and tuples."""
    left: list[Any] = [root]
    for _ in range(MAX_LOADED):
        if not left:
            return
        thing = left.pop()
        if type(thing) is torch.Tensor or type(thing) is torch.nn.Parameter:
            if plain(thing).is_cuda and plain(thing).layout is torch.strided:
                yield thing.untyped_storage()
        elif has_type(thing, dict):
            left += dict.values(thing)
        elif type(thing) is list or type(thing) is tuple:
            left += thing[:MAX_LOADED]

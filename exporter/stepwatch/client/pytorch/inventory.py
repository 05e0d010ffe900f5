"""Remembers a process's modules and optimizers, without keeping any alive."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import torch

from stepwatch.client.pytorch.patching import guarded, patch, patch_optimizer
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import modules_of


class WeakSet:
    """By id, as a module need not be hashable."""

    def __init__(self) -> None:
        self.references: dict[int, weakref.ref[Any]] = {}

    def add(self, thing: object) -> None:
        if (key := id(thing)) not in self.references:
            # Not a lambda: Python would discard a signal's exception that is raised inside the callback.
            self.references[key] = weakref.ref(thing, partial(self.references.pop, key))

    def living(self) -> list[Any]:
        things = [reference() for reference in list(self.references.values())]
        return [thing for thing in things if thing is not None]


class Inventory:
    """A module is noted when it is built before training, and whenever it is copied, loaded or called."""

    def __init__(self) -> None:
        self.modules, self.optimizers = WeakSet(), WeakSet()
        self.built = WeakSet()  # optimizers, also before their first step
        self._building: Any = None
        self._surveyed: dict[int, weakref.ref[Any]] = {}

    def install(self, reporter: Reporter) -> None:
        note = guarded(reporter, lambda module, *_: self.modules.add(module))
        self._building = torch.nn.modules.module.register_module_parameter_registration_hook(note)
        patch(reporter, torch.nn.Module, "__setstate__", lambda args, _: self.modules.add(args[0]))

        def note_optimizer(args: tuple[Any, ...], _: object) -> None:
            reporter.has_optimizer = True
            self.built.add(args[0])

        patch_optimizer(reporter, "add_param_group", note_optimizer)

    def end_setup(self) -> None:
        """FSDP registers its parameters again in every step."""
        if self._building is not None:
            self._building.remove()

    def begin_trial(self) -> None:
        """Models that are kept from earlier trials are no part of this one, until it calls them."""
        for key, reference in self._surveyed.items():
            if self.modules.references.get(key) is reference:
                del self.modules.references[key]
        self.optimizers.references.clear()

    def survey(self) -> list[Any]:
        self._surveyed = dict(self.modules.references)
        return self.modules.living()

    def note_model(self, model: Any) -> None:
        for module in modules_of(model):
            self.modules.add(module)

    def size(self) -> tuple[int, int]:
        return len(self.modules.references), len(self.optimizers.references)

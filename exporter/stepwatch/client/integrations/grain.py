"""Grain, whose loader torchtitan uses."""

from __future__ import annotations

from stepwatch.client.pytorch.hooks import Hooks


def install(hooks: Hooks) -> None:
    target = "grain._src.python.dataset.transformations.prefetch:ThreadPrefetchDatasetIterator.__next__"
    hooks.wrap("grain", target, lambda args, _: hooks.tracker.fetch(id(args[0])))

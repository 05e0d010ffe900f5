"""Lets a script save and load checkpoints, although its peers do not exist."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from typing import Any

from stepwatch.client.import_hooks import when_imported


def install() -> None:
    when_imported("torch.distributed.checkpoint.state_dict_saver", _save_nothing)
    when_imported("torch.distributed.checkpoint.state_dict_loader", _load_alone)


def _save_nothing(saver: Any) -> None:
    """One rank's shards would not add up to a checkpoint."""
    saved: Future[None] = Future()
    saved.set_result(None)
    saver.save = saver.save_state_dict = lambda *_, **__: None
    saver.async_save = lambda *_, **__: saved


def _load_alone(loader: Any) -> None:
    loader.load = functools.partial(loader.load, no_dist=True)

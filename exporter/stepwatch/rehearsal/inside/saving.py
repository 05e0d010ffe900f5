"""Lets a script save and load checkpoints, although its files are a copy and its peers do not exist."""

from __future__ import annotations

import functools
import os
import tempfile
from concurrent.futures import Future
from types import ModuleType
from typing import Any

from stepwatch.client.import_hooks import when_imported


def install() -> None:
    when_imported("safetensors", _save_through_the_guards)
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


def _save_through_the_guards(safetensors: ModuleType) -> None:
    """It renames its file by a system call of its own, which misses the guards' copy of the folder."""
    original = safetensors.serialize_file

    @functools.wraps(original)
    def serialize_file(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            original(tensors, unfinished := os.path.join(folder, "unfinished"), *args, **kwargs)
            os.replace(unfinished, filename)

    safetensors.serialize_file = serialize_file  # type: ignore[attr-defined]

"""safetensors renames its file by a system call of its own, which misses the guards' copy of the folder."""

from __future__ import annotations

import functools
import os
import tempfile
from types import ModuleType
from typing import Any

from stepwatch.client.import_hooks import when_imported


def install() -> None:
    when_imported("safetensors", _save_through_the_guards)


def _save_through_the_guards(safetensors: ModuleType) -> None:
    original = safetensors.serialize_file

    @functools.wraps(original)
    def serialize_file(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            original(tensors, unfinished := os.path.join(folder, "unfinished"), *args, **kwargs)
            os.replace(unfinished, filename)

    safetensors.serialize_file = serialize_file  # type: ignore[attr-defined]

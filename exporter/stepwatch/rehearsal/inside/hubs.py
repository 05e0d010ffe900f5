"""Lets a script that would push to the Hugging Face hub go on, with nothing pushed."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from types import ModuleType
from typing import Any

from stepwatch.client.import_hooks import when_imported

_WRITES = ("create_", "delete_", "upload_", "update_", "preupload_", "move_repo", "super_squash_history")


def install() -> None:
    when_imported("huggingface_hub.hf_api", _silence)


def _silence(api: ModuleType) -> None:
    for name in [name for name in vars(api.HfApi) if name.startswith(_WRITES)]:
        setattr(api.HfApi, name, functools.partialmethod(_pretend, api, name))
        if hasattr(api, name):
            setattr(api, name, getattr(api.api, name))


def _pretend(_: object, api: ModuleType, name: str, *args: Any, **kwargs: Any) -> Any:
    result = api.RepoUrl("https://huggingface.co/rehearsal/model") if name == "create_repo" else None
    if not kwargs.get("run_as_future"):
        return result
    future: Future[object] = Future()
    future.set_result(result)
    return future

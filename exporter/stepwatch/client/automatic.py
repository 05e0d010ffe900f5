"""The switch for watching a PyTorch script that makes no calls of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType

from stepwatch.client.exit import launcher
from stepwatch.client.identity import is_disabled
from stepwatch.client.import_hooks import when_imported
from stepwatch.client.integrations import trackers
from stepwatch.client.patches import apply_on_import
from stepwatch.client.safety.faults import is_from_signal
from stepwatch.client.safety.notices import warn_once
from stepwatch.client.session import watch_process
from stepwatch.runs.format import FOLDER_VARIABLE


class _Switch:
    is_on = False
    job: str | None = None
    stop: Callable[[], None] | None = None


def instrument(job: str | None = None, *, record: str | os.PathLike[str] | None = None) -> None:
    """Makes this process report once it trains with PyTorch. It may come before `import torch`.

    `record` is a folder for the run, where `stepwatch run` has given it none.
    """
    if record is not None:
        os.environ.setdefault(FOLDER_VARIABLE, os.path.abspath(os.path.expanduser(record)))
    _Switch.job = job or _Switch.job
    if not _Switch.is_on and not is_disabled():
        _Switch.is_on = True
        watch_process()
        apply_on_import("torchrun", launcher.TORCHRUN, launcher.watch_torchrun)
        trackers.install()
        when_imported("torch", _install)


def stand_down() -> None:
    """A script that reports for itself must not be counted twice."""
    _Switch.is_on = False
    if _Switch.stop is not None:
        _Switch.stop()


def _install(_: ModuleType) -> None:
    if not _Switch.is_on or _Switch.stop is not None:
        return
    try:
        from stepwatch.client.pytorch.install import install

        _Switch.stop = install(lambda: _Switch.job)
    except Exception as error:
        if is_from_signal(error):
            raise
        warn_once("install", f"cannot watch this PyTorch; training goes on: {error!r}")

"""A Prometheus exporter for GPU training jobs. Importing it loads only the standard library."""

from __future__ import annotations

import importlib
import os

from stepwatch.client.automatic import instrument
from stepwatch.client.session import Session
from stepwatch.client.watch import Watch, connect
from stepwatch.version import __version__

__all__ = ["Watch", "__version__", "connect", "instrument", "show_report"]


def show_report(run: str | os.PathLike[str] | None = None, *, against: str | None = None) -> object:
    """For a notebook's cell. By default the run is this process's own, or else the newest."""
    if Session.latest is not None:
        Session.latest.catch_up()
    notebook = importlib.import_module("stepwatch.report.notebook")  # which a copied client lacks
    return notebook.Shown.of(None if run is None else os.fspath(run), against)

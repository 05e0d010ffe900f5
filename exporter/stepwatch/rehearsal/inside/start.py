"""Prepares one of the command's interpreters, which may be a launcher, a trainer or neither."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

from stepwatch.client.import_hooks import when_imported
from stepwatch.rehearsal.inside import absent_weights, hub_files, hubs, launchers, saving
from stepwatch.rehearsal.inside.folder import LIBRARY_VARIABLE, Part

STACK_SIGNAL = signal.SIGRTMIN + 7  # the supervisor asks where a script stands when its time is up


def start() -> None:
    _restart_on_the_stand_in()
    part = Part()
    faulthandler.register(STACK_SIGNAL, sys.__stderr__ or 2, all_threads=True)
    launchers.install(part)
    hubs.install()
    hub_files.install(part)
    absent_weights.install(part)
    saving.install()
    when_imported("torch", partial(_prepare, part, list(sys.path)))


def _restart_on_the_stand_in() -> None:
    """A wrapping script may have set LD_PRELOAD anew, as for another allocator."""
    library, preloaded = os.environ.get(LIBRARY_VARIABLE), os.environ.get("LD_PRELOAD", "")
    if library and library not in preloaded:
        words = Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]
        os.execve(sys.executable, words, {**os.environ, "LD_PRELOAD": f"{library} {preloaded}".strip()})


def _prepare(part: Part, packages: list[str], torch: ModuleType) -> None:
    if not torch.version.cuda:
        part.fail(
            f"{sys.executable} has PyTorch {torch.__version__}, which is not a CUDA build. "
            "A rehearsal runs the real CUDA allocator, so install the build that the job will use. "
            "It needs no GPU."
        )
    if not os.environ.get("STANDIN_DIR"):  # the library is built from this environment's headers
        part.finish({"needs_library": [str(Path(torch.__file__ or "").parents[1]), *packages]})
    from stepwatch.rehearsal.inside import allowance, meter, substitutes, values, world

    outside = allowance.Allowance(part.settings)
    measuring = meter.Meter(part, outside)
    substitutes.install(part.assume)
    world.install(part, outside)
    measuring.install()
    values.install(part.assume)

"""Builds the library that is loaded into every program of a rehearsal, and gives its variables."""

import hashlib
import os
import platform
from pathlib import Path

from stepwatch.standin.build import private_cache, run_tool

_SOURCES = [Path(__file__).with_name(name) for name in ("files.c", "network.c")]
_NOTICE = (
    "A rehearsal runs your script with garbage weights. What it writes or deletes happens in a copy that is "
    "thrown away, it has no network, and hubs and trackers are switched off. That does not cover "
    "shared memory, signals to other processes, or the connections of statically linked programs."
)


def guard_variables(folder: Path, allow_network: bool) -> dict[str, str]:
    """Raises BuildError."""
    for name in ("copies", "deleted", "ports", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    return {
        "LD_PRELOAD": os.pathsep.join(filter(None, [str(_library()), os.environ.get("LD_PRELOAD")])),
        "STEPWATCH_GUARDED": str(folder.resolve()),
        "STEPWATCH_GUARDED_OFFLINE": "" if allow_network else "1",
        "TMPDIR": str(folder / "tmp"),
        "PYTHONDONTWRITEBYTECODE": "1",
        **({} if allow_network else {"HF_HUB_OFFLINE": "1"}),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/tmp/mlflow.db",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
    }


def _library() -> Path:
    machine = platform.machine(), os.confstr("CS_GNU_LIBC_VERSION")
    digest = hashlib.sha256(repr((machine, [path.read_bytes() for path in _SOURCES])).encode()).hexdigest()
    library = private_cache() / f"guards-{digest[:16]}.so"
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}")
        run_tool("gcc", "-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", unfinished, *_SOURCES, "-ldl")
        unfinished.replace(library)
    return library


def first_use_notice() -> str:
    """Empty from the second time on. Raises BuildError."""
    if (told := private_cache() / "told-of-guards").exists():
        return ""
    told.touch()
    return _NOTICE

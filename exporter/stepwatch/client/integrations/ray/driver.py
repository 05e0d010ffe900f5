"""Extends watching from a Ray driver to its workers, which do not inherit its environment."""

from __future__ import annotations

import functools
import os
from types import ModuleType
from typing import Any

from stepwatch.client.identity import is_disabled
from stepwatch.client.patches import apply, apply_on_import

# Ray expands this on each node. In braces and unset, it would leave an empty entry: the working folder.
_CLUSTERS_OWN_PATH = "$PYTHONPATH"


def watch_workers(folder: str, prefix: str) -> None:
    """They get `folder` on their PYTHONPATH, and the variables that start with `prefix`."""

    def extend(config: Any) -> None:
        config.set_runtime_env(watched_runtime_env(config.runtime_env or {}, folder, prefix))

    def install(worker: ModuleType) -> None:
        connect = worker.connect

        # It sees the job's runtime environment once Ray has merged the submitter's with the script's.
        @functools.wraps(connect)
        def connect_watched(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get("mode") == driver_mode and not is_disabled():
                apply("ray", extend, kwargs.get("job_config"))
            return connect(*args, **kwargs)

        driver_mode, vars(worker)["connect"] = worker.SCRIPT_MODE, connect_watched

    apply_on_import("ray", "ray._private.worker", install)


def watched_runtime_env(runtime_env: dict[str, Any], folder: str, prefix: str) -> dict[str, Any]:
    """On a node that lacks the folder, nothing is loaded and the job runs unwatched."""
    variables = dict(runtime_env.get("env_vars") or {})
    own_path = variables.get("PYTHONPATH", _CLUSTERS_OWN_PATH)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, own_path)))
    variables.update((name, value) for name, value in os.environ.items() if name.startswith(prefix))
    return {**runtime_env, "env_vars": variables}

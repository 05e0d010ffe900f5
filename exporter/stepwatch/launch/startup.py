"""Starts stepwatch in a trainer's interpreter: Python 3.9 or newer, in any environment.

It is loaded by its path, as the `stepwatch` that the trainer imports may be another copy.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

# DeepSpeed forwards variables to other nodes only if their names start with PYTHON, or a few other words.
FORWARDED_PREFIX = "PYTHON_HEX_"
INJECTED_FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "injected")


def start() -> None:
    with _warning_of_failure():
        _restore_forwarded_settings()
        package = importlib.import_module("stepwatch")
        if not hasattr(package, "instrument"):
            raise ImportError(f"its own stepwatch has no instrument(); upgrade or remove {package.__file__}")
        package.instrument()
        from stepwatch.client.integrations.ray.driver import watch_workers

        watch_workers(INJECTED_FOLDER, FORWARDED_PREFIX + "STEPWATCH_")


def finish(env: dict[str, str]) -> None:
    with _warning_of_failure():
        importlib.import_module("stepwatch.launch.finish").finish(env)


@contextlib.contextmanager
def _warning_of_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _is_from_signal(error):
            raise
        if "STEPWATCH_WARNED" not in os.environ:
            os.environ["STEPWATCH_WARNED"] = "1"  # its children would say the same
            with contextlib.suppress(AttributeError, OSError, ValueError):  # no stream, or a closed one
                sys.stderr.write(f"stepwatch: not watching {sys.executable}: {error}\n")


def _restore_forwarded_settings() -> None:
    for name, value in list(os.environ.items()):
        if name.startswith(FORWARDED_PREFIX + "STEPWATCH_"):
            os.environ.setdefault(name.removeprefix(FORWARDED_PREFIX), os.fsdecode(bytes.fromhex(value)))


def _is_from_signal(error: Exception) -> bool:
    """An import that a signal cut short works the second time, and one that is broken does not."""
    try:
        from stepwatch.client.safety.faults import is_from_signal
    except Exception:
        return False
    return is_from_signal(error)

"""Runs at the start of every Python under `stepwatch rehearse`. A second file here would shadow a module."""

import importlib.util
import os
import sys
from typing import Any

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
_this = sys.modules.pop(__name__)


def _start() -> None:
    """With this very copy of stepwatch, whatever the trainer's environment holds."""
    package = os.path.dirname(os.path.dirname(_folder))
    spec: Any = importlib.util.spec_from_file_location("stepwatch", os.path.join(package, "__init__.py"))
    sys.modules["stepwatch"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stepwatch"])
    importlib.import_module("stepwatch.rehearsal.inside.start").start()


try:
    _start()
except Exception as error:  # Python would go on, and the script would train unmeasured
    sys.stderr.write("stepwatch: cannot rehearse with " + sys.executable + ": " + repr(error) + "\n")
    os._exit(1)
# The user's own takes this one's place. `site` expects the ImportError if there is none.
__import__(__name__)

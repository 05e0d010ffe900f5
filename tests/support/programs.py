import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STEPWATCH = str(Path(sys.executable).with_name("stepwatch"))
# `make test-versions` trains with another Python. The daemon and the launcher stay with this one.
# pytest-xdist would start its workers with it too, so those tests run in one process.
sys.executable = os.environ.get("TRAINER_PYTHON", sys.executable)
# Its command is process 1.
CONTAINER = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


def missing(reason):
    """Users get a skip with the reason; CI must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def _leave_out_of_the_quick_tier(name):
    if os.environ.get("QUICK_TESTS"):
        pytest.skip(f"it needs {name}, so only `make test` runs it", allow_module_level=True)


def require_program(name):
    _leave_out_of_the_quick_tier(name)
    folders = [str(Path(sys.executable).parent), str(ROOT / ".tools/bin"), os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(f"{name} is not installed")


def require_exit_statuses():
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 16):
        missing("before Linux 6.16, a socket does not tell how its process ended")


def require_module(name):
    _leave_out_of_the_quick_tier(name)
    if importlib.util.find_spec(name) is None:
        missing(f"the Python package {name} is not installed")

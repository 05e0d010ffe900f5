"""Stand-in GPUs for the jobs of `torch_jobs`."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from stepwatch import standin
from tests.support.programs import missing, require_module, require_program


@functools.cache
def _library():
    require_program("g++")
    require_module("torch")
    try:
        path = subprocess.check_output(
            [sys.executable, "-c", "import sys; print(*sys.path, sep=':')"], text=True
        )
        return standin.build_library(path.strip().split(":"))
    except standin.MissingHeaders as error:
        missing(str(error))


def standin_environment(folder, **settings):
    """Variables for `run_job` and `running_job`. The settings are those of `standin.environment`.

    Card N has the UUID of the NVML stand-in's card N.
    """
    ranks = Path(tempfile.mkdtemp(prefix="ranks", dir=folder))
    return standin.environment(_library(), ranks, **{"nvml": False, **settings})

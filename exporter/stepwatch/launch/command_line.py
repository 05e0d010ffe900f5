"""What can be told from a training command's words."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_LAUNCHERS = ("torchrun", "accelerate", "accelerate-launch", "deepspeed", "ds")
_WRAPPERS = ("sh", "bash", "env", "srun", "mpirun", "mpiexec", "nohup", "timeout")
_WRAPPER_MODULE = re.compile(
    r"(torch\.distributed|accelerate|deepspeed|cProfile|pdb|debugpy|coverage)(\..+)?"
)
_MODULE_FLAG = re.compile(r"-[bBOqsuv]*m|--module")


def script_name(command: Sequence[str]) -> str | None:
    """The name of the training script or module, if the command shows it."""
    in_python = False  # before that, -m and -c belong to a program such as srun
    for previous, word in pairwise(["", *command]):
        path = PurePath(word)
        if in_python and _MODULE_FLAG.fullmatch(previous):
            if not all(part.isidentifier() for part in word.split(".")):
                return None
            if not _WRAPPER_MODULE.fullmatch(word):
                return word.removesuffix(".__main__").rpartition(".")[2]
        elif word == "-c" and (in_python or previous.endswith("sh")):
            return None
        elif path.suffix == ".py" and not word.startswith("-"):
            return (path.parent.name if path.stem == "__main__" else path.stem) or None
        elif _PYTHON.fullmatch(path.name) or path.name in _LAUNCHERS:
            in_python = True
    return None


def program_name(command: Sequence[str]) -> str:
    """A console script's or a shell script's, for a run's folder where the command names no job."""
    paths = [PurePath(word) for word in command]
    if script := next((path for path in paths if path.suffix in (".sh", ".bash", ".sbatch")), None):
        return script.stem
    is_general = _PYTHON.fullmatch(paths[0].name) or paths[0].name in (*_LAUNCHERS, *_WRAPPERS)
    return "run" if is_general else paths[0].name


def runs_python(command: Sequence[str]) -> bool:
    """Whether the command's own process is a Python that loads our `sitecustomize`."""
    words = [command[0]]
    if (path := shutil.which(command[0])) and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if (first_line := file.readline(256)).startswith(b"#!"):
                words += os.fsdecode(first_line[2:]).split()
    return any(_PYTHON.fullmatch(PurePath(word).name) for word in words) and not isolating_flag(command)


def isolating_flag(command: Sequence[str]) -> str | None:
    """The interpreter's flag, if any, that keeps it from loading a `sitecustomize` on PYTHONPATH."""
    if _PYTHON.fullmatch(PurePath(command[0]).name):
        for word in command[1:]:
            if not re.fullmatch(r"-[bBdEiIOPqsSuv]+", word):
                break
            if set(word) & set("EIS"):
                return word
    return None

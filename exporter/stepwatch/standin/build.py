"""Compiles the stand-in on first use, into a cache that only its user can write."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from stepwatch.standin import lacking
from stepwatch.standin.errors import BuildError
from stepwatch.standin.toolkit import Toolkit, find_toolkit

_SOURCE = Path(__file__).with_name("source")
_LIBRARY = "libcuda.so.1"  # PyTorch and Triton open the driver by this name
_NVML = "libnvidia-ml.so.1"


def build_library(packages: Sequence[str] | None = None) -> Path:
    """`packages` is the trainer's `sys.path`, where its CUDA wheels are. By default it is this process's."""
    toolkit = find_toolkit(sys.path if packages is None else packages)
    folder = private_cache() / _content_key(toolkit)
    library = folder / _LIBRARY
    if not library.exists():
        try:
            folder.mkdir(exist_ok=True)
            with (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not library.exists():
                    _build(toolkit, folder)
        except OSError as error:
            raise BuildError(f"cannot build the stand-in in {folder}: {error}") from error
    return library


def private_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "stepwatch/standin"
    advice = "Set XDG_CACHE_HOME to another folder."
    if set(str(cache)) & set(" :"):
        raise BuildError(f"LD_PRELOAD cannot name {cache}, which has a space or a colon. {advice}")
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(f"cannot make {cache}: {error.strerror}. {advice}") from error
    status = cache.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:  # what it holds is loaded into trainers
        raise BuildError(f"other users can write to {cache}. {advice}")
    return cache


def _content_key(toolkit: Toolkit) -> str:
    # A home folder may be shared by machines with different processors and C libraries.
    machine = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    binaries = [(path.name, path.stat().st_size) for path in (*toolkit.libraries, *toolkit.callers)]
    digest = hashlib.sha256(repr((machine, binaries)).encode())
    own = [*sorted(_SOURCE.rglob("*.*")), Path(__file__), Path(lacking.__file__)]
    for path in (*own, toolkit.headers / "cuda_runtime_api.h", toolkit.headers / "driver_types.h"):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def _build(toolkit: Toolkit, folder: Path) -> None:
    compiler = ("g++", "-fPIC", "-pthread", f"-I{_SOURCE}", f"-isystem{toolkit.headers}")
    shared = [*compiler, "-shared", "-Wl,-Bsymbolic", f"-Wl,--version-script={_SOURCE / 'exports.map'}"]
    # Loaded first, this machine's C++ library would displace a newer one in the trainer's environment.
    if Path(run_tool("g++", "-print-file-name=libstdc++.a").strip()).is_absolute():
        shared += ("-static-libstdc++", "-static-libgcc")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        code, library = Path(scratch, "code.o"), Path(scratch, _LIBRARY)
        # As one unit, the headers are read once and not once a file.
        unit = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCE.glob("*.cpp")))
        run_tool(*compiler, "-std=c++17", "-O2", "-c", "-o", code, "-xc++", "-", text=unit)
        gaps, aliases = lacking.fill_gaps(_calls_of(toolkit), _symbols("--defined-only", code))
        run_tool(
            *shared, f"-Wl,-soname,{_LIBRARY}", *aliases, "-o", library, code, "-xc", "-", "-ldl", text=gaps
        )
        (folder / "nvml").mkdir(exist_ok=True)
        run_tool(
            *shared, f"-Wl,-soname,{_NVML}", "-o", folder / "nvml" / _NVML, library, "-xc", _SOURCE / "nvml.c"
        )
        for link, target in ((folder / "libcuda.so", _LIBRARY), (folder / "nvml/libnvidia-ml.so", _NVML)):
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        library.replace(folder / _LIBRARY)


def _calls_of(toolkit: Toolkit) -> set[str]:
    return {
        *lacking.driver_calls((toolkit.headers / "cuda.h").read_text(errors="replace")),
        *_symbols("--dynamic --defined-only", *toolkit.libraries),
        *_symbols("--dynamic --undefined-only", *toolkit.callers),  # of libraries that were not found
    }


def _symbols(which: str, *files: Path) -> set[str]:
    lines = run_tool("nm", "--portability", *which.split(), *files).splitlines() if files else []
    return {words[0].partition("@")[0] for words in map(str.split, lines) if words[1:2] in (["T"], ["U"])}


def run_tool(program: str, *arguments: str | Path, text: str = "") -> str:
    if shutil.which(program) is None:
        raise BuildError(
            f"the stand-in needs {program}, which is not installed. Install g++ (`apt install g++` or "
            "`dnf install gcc-c++`), or load your cluster's GCC module."
        )
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"{program} could not build the stand-in:\n{done.stderr[-4000:]}")
    return done.stdout

"""Finds the trainer's CUDA: the headers that fix its structures, and the libraries that it may call."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwatch.standin.errors import MissingHeaders

_MAJORS = (12, 13)
_LIBRARIES = re.compile(r"lib(cu(dart|blas|blasLt|dnn|fft|file|rand|solver|sparse|sparseLt)|nccl)\.so\.\d+")


@dataclass(frozen=True)
class Toolkit:
    headers: Path
    libraries: tuple[Path, ...]  # NVIDIA's
    callers: tuple[Path, ...]  # PyTorch's


def find_toolkit(packages: Sequence[str]) -> Toolkit:
    torch = next(
        (Path(entry, "torch") for entry in packages if Path(entry, "torch/version.py").is_file()), None
    )
    if torch is None:
        raise MissingHeaders(
            "the stand-in needs PyTorch's CUDA build, and the trainer's Python has no PyTorch"
        )
    major = _cuda_major(torch)
    root = next((root for root in _roots(packages, torch, major) if _major_of_headers(root) == major), None)
    if root is None:
        raise MissingHeaders(
            f"the stand-in needs the headers of CUDA {major}, which PyTorch is built for. Install "
            f"{'nvidia-cuda-runtime-cu12' if major == 12 else 'nvidia-cuda-runtime'} beside PyTorch, "
            "or set CUDA_HOME to that toolkit."
        )
    wheels = (folder for entry in packages for folder in Path(entry).glob("nvidia/*/lib"))
    found = (path for folder in (*wheels, root / "lib", root / "lib64") for path in folder.glob("lib*.so.*"))
    libraries = {path.resolve() for path in found if _LIBRARIES.fullmatch(path.name)}
    callers = torch.resolve().glob("lib/lib*cuda*.so")
    return Toolkit((root / "include").resolve(), tuple(sorted(libraries)), tuple(sorted(callers)))


def _cuda_major(torch: Path) -> int:
    built_for = re.search(r"^cuda\b.*= *['\"](\d+)", (torch / "version.py").read_text(), re.MULTILINE)
    if built_for is None:
        raise MissingHeaders(
            f"the PyTorch in {torch.parent} is not a CUDA build. Install one there: it needs no GPU."
        )
    major = int(built_for[1])
    if major not in _MAJORS:
        raise MissingHeaders(f"the stand-in runs under PyTorch's builds for CUDA 12 and 13, not CUDA {major}")
    return major


def _roots(packages: Sequence[str], torch: Path, major: int) -> Iterator[Path]:
    """NVIDIA's wheels, then the conda environment that holds PyTorch, then the machine's toolkits."""
    for entry in packages:
        yield from (Path(entry, f"nvidia/cu{major}"), Path(entry, "nvidia/cuda_runtime"))
    for prefix in torch.resolve().parents[3:4]:  # above lib/pythonX.Y/site-packages
        yield from (*prefix.glob("targets/*"), prefix)
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name))
    yield from sorted(Path("/usr/local").glob("cuda*"))


def _major_of_headers(root: Path) -> int | None:
    try:
        text = (root / "include/cuda_runtime_api.h").read_text(errors="replace")
    except OSError:
        return None
    version = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", text)
    return int(version[1]) // 1000 if version else None

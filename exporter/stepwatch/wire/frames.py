"""Whose code a frame is, going by its file."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

Frame = TypeVar("Frame")
OWN, LIBRARY, RUNTIME = range(3)  # the most telling first
_PACKAGES = r"[/\\](?:site|dist)-packages[/\\]"
_RUNTIME = re.compile(
    rf"{_PACKAGES}(?:torch|triton)[/\\]|/lib(?:64)?/python3[\d.t]*/(?!site-packages|dist-packages)"
    r"|^<(?:frozen |eval_with_key)|/torchinductor_"
)


@functools.lru_cache(maxsize=4096)
def origin_of(file: str) -> int:
    """RUNTIME is Python and PyTorch themselves, and LIBRARY any other package, or generated code."""
    if _RUNTIME.search(file):
        return RUNTIME
    return LIBRARY if re.search(_PACKAGES, file) or file == "<string>" else OWN


def innermost_caller(stack: Sequence[Frame], file_of: Callable[[Frame], str]) -> Frame | None:
    """The last frame outside Python and PyTorch, or else the last of all. It may be a library's."""
    callers = (frame for frame in reversed(stack) if origin_of(file_of(frame)) != RUNTIME)
    return next(callers, stack[-1] if stack else None)


def short_path(file: str) -> str:
    """A package's file from the package on, and any other by its name alone."""
    *folders, within = re.split(_PACKAGES, file)
    return within if folders else file.rpartition("/")[2]

"""Gives a rehearsed script the values that steer it, which the stand-in's kernels do not compute."""

from __future__ import annotations

from collections.abc import Callable

import torch

from stepwatch.rehearsal.inside.values import collectives, operators
from stepwatch.rehearsal.inside.values.reads import Reads


def install(assume: Callable[[str], None]) -> None:
    def begin() -> None:
        if not hasattr(torch.library, "get_kernel"):
            assume(
                "before PyTorch 2.9 no value on the GPU can be computed, "
                "so a branch on a mask or a count may have gone the wrong way"
            )
            return
        operators.install(Reads(assume))
        collectives.install()

    torch.cuda._lazy_call(begin)  # a launcher never gets that far

"""Gives a rehearsed script the values that steer it, which the stand-in's kernels do not compute."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from stepwatch.client.import_hooks import when_imported
from stepwatch.rehearsal.inside.values import collectives, contents, operators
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
        when_imported("triton.runtime.jit", _distrust_triton)

    torch.cuda._lazy_call(begin)  # a launcher never gets that far


def _distrust_triton(jit: Any) -> None:
    run = jit.JITFunction.run

    @functools.wraps(run)
    def run_and_distrust(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if type(value) is torch.Tensor and value.is_cuda:
                contents.distrust(value)
        return run(*args, **kwargs)

    jit.JITFunction.run = run_and_distrust

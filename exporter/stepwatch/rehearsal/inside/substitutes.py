"""Says where the stand-in allocates otherwise than a GPU's libraries, and keeps compilers' caches apart."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from stepwatch.client.import_hooks import when_imported

Assume = Callable[[str], None]

# By the word with which the stand-in tells of it.
_SENTENCES = {
    "convolution": "cuDNN's convolutions are given no workspace; a real one can take as much as its input "
    "and output again, and more under cudnn.benchmark",
    "recurrent": "cuDNN's RNNs keep only their gates and states for the backward pass, and have no workspace",
    "attention": "attention takes PyTorch's own kernels, where this card may take cuDNN's",
    "cudnn_attention": "cuDNN's attention is given no workspace; a real backward pass takes at least the "
    "size of its queries in fp32",
    "fft": "cuFFT is given no workspace",
    "solver": "cuSOLVER is given no workspace, and every factorisation succeeds",
    "managed_memory": "paged memory, as in bitsandbytes' paged optimizers, is not counted: it moves to the "
    "host when the card is full",
}
_kept: list[object] = []  # each of these stops working when it is collected


def install(assume: Assume) -> None:
    _kept.append(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(partial(_tell, assume)))
    ctypes.CDLL("libcuda.so.1").standin_on_substitute(_kept[-1])
    _tell_of_a_card_too_old(assume)
    _let_factorisations_succeed()
    _move_compiler_caches()
    when_imported("torch._inductor.runtime.benchmarking", partial(_tell_of_timing, assume))
    when_imported("kernels._internals.layer.layer", partial(_do_without_hub_kernels, assume))


def _tell(assume: Assume, word: bytes) -> None:
    if word != b"attention" or prefers_cudnn_attention():
        assume(_SENTENCES[word.decode()])


def prefers_cudnn_attention() -> bool:
    return bool(torch.__version__ >= "2.9" and os.environ["STANDIN_MAJOR"] in ("9", "10"))


def _tell_of_a_card_too_old(assume: Assume) -> None:
    card = int(os.environ["STANDIN_MAJOR"] + os.environ["STANDIN_MINOR"])
    built = re.findall(r"\d+", torch._C._cuda_getArchFlags() or "")
    if card < min(map(int, built), default=0):
        assume(
            f"this build of PyTorch has no kernels for the card (sm_{card}), so the real job needs another "
            "build, such as one for CUDA 12.6"
        )


def _let_factorisations_succeed() -> None:
    """The code that says whether one failed is a kernel's result."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("_linalg_check_errors", lambda *_, **__: None, "CUDA")
    _kept.append(library)


def _move_compiler_caches() -> None:
    """A rehearsal compiles afresh, as a first run does, and shares no choice made by its false times."""
    fixed = {
        "TORCHINDUCTOR_CACHE_DIR": os.path.join(os.environ["STANDIN_DIR"], "torchinductor_cache"),
        "TRITON_CACHE_DIR": os.path.join(os.environ["STANDIN_DIR"], "triton"),
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE": "0",
        "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a login node is shared
    }
    os.environ.pop("TRITON_CACHE_MANAGER", None)
    os.environ.update(fixed)

    class Environment(type(os.environ)):  # type: ignore[misc]
        """Scripts often name these caches themselves."""

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, fixed.get(name, value))

    os.environ.__class__ = Environment


def _tell_of_timing(assume: Assume, benchmarking: ModuleType) -> None:
    """Inductor times kernels to choose among them, and to decide whether to pad matrices."""
    benchmarker = benchmarking.benchmarker
    original = benchmarker.benchmark_gpu

    def benchmark_gpu(*args: Any, **kwargs: Any) -> Any:
        assume("torch.compile chose some kernels by timing them, and a real GPU may choose others")
        return original(*args, **kwargs)

    benchmarker.benchmark_gpu = benchmark_gpu


def _do_without_hub_kernels(assume: Assume, layers: Any) -> None:
    """transformers downloads kernels when a loaded model meets a GPU, and a rehearsal has no network."""
    if (original := getattr(layers, "_get_layer_memoize", None)) is None:
        return

    def load(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            assume(
                "kernels from the Hugging Face hub could not be loaded, so the model's own layers ran, "
                "which may need more memory; --allow-network fetches them"
            )
            raise FileNotFoundError from error  # the one error after which it falls back

    layers._get_layer_memoize = load

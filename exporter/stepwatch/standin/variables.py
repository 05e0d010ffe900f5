"""The variables that put a command on stand-in GPUs."""

import os
from pathlib import Path

from stepwatch.standin.cards import H100, Card

H100_BYTES = 85_520_809_984


def environment(
    library: Path,
    folder: Path,
    *,
    gpus: int = 8,
    memory_bytes: int = H100_BYTES,
    pace: float = 1.0,
    alone: bool = False,
    card: Card = H100,
    overdraft: bool = False,
    nvml: bool = True,
) -> dict[str, str]:
    """What to add to this process's variables.

    Ranks meet through files in `folder`, which the caller makes and removes. `pace` multiplies the time that
    all work takes, so at 0 it takes none. With `alone`, collectives wait for nobody, and one process can play
    any rank of any world. With `overdraft`, an allocation past the card's memory fails once, which makes
    PyTorch empty its cache, and is granted when it is asked for again. With `nvml`, NVML describes
    the same cards.
    """
    searched = [library.parent, library.parent / "nvml"]
    return {
        "LD_PRELOAD": _put_first("LD_PRELOAD", [library]),
        **({"LD_LIBRARY_PATH": _put_first("LD_LIBRARY_PATH", searched)} if nvml else {}),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
        "STANDIN_DIR": str(folder.resolve()),
        "STANDIN_GPUS": str(gpus),
        "STANDIN_BYTES": str(memory_bytes),
        "STANDIN_PACE": str(pace),
        "STANDIN_ALONE": str(int(alone)),
        "STANDIN_OVERDRAFT": str(int(overdraft)),
        "STANDIN_NAME": card.name,
        "STANDIN_MAJOR": str(card.major),
        "STANDIN_MINOR": str(card.minor),
        "STANDIN_MULTIPROCESSORS": str(card.multiprocessors),
        "TRITON_LIBCUDA_PATH": str(library.parent),
        # The workspace of cuDNN's attention is unknown. PyTorch's own kernels allocate the like in the open.
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def _put_first(variable: str, paths: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, paths), os.environ.get(variable)]))

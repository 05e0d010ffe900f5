"""What CUDA says of each card. Its generation decides which kernels PyTorch takes."""

from dataclasses import dataclass

from stepwatch.model.chips import CHIPS
from stepwatch.model.hardware import find_gpu


@dataclass(frozen=True)
class Card:
    name: str
    major: int
    minor: int
    multiprocessors: int


H100 = Card("NVIDIA H100 80GB HBM3", 9, 0, 132)


def card_of(name: str) -> Card:
    """By NVML's model name, or as people spell it."""
    gpu = find_gpu(name)
    if gpu is None:
        raise ValueError(f"{name!r} is not a known GPU")
    if gpu.name == "H100 80GB":
        return H100
    chip = CHIPS[gpu.name]
    return Card(f"NVIDIA {gpu.name}", *chip.generation, chip.multiprocessors)

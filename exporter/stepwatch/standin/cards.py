"""What CUDA says of each card. Its generation decides which kernels PyTorch takes."""

from dataclasses import dataclass

from stepwatch.model.hardware import MULTIPROCESSORS, find_gpu


@dataclass(frozen=True)
class Card:
    name: str
    major: int
    minor: int
    multiprocessors: int


H100 = Card("NVIDIA H100 80GB HBM3", 9, 0, 132)

_GENERATIONS = {
    (7, 0): ("V100 16GB", "V100 32GB", "V100 PCIe 16GB", "V100 PCIe 32GB"),
    (7, 5): ("T4",),
    (8, 0): ("A100 40GB", "A100 80GB", "A800 40GB", "A800 80GB", "A30"),
    (8, 6): ("A10", "A10G", "A40", "RTX 3090", "RTX A5000", "RTX A6000"),
    (8, 9): ("L4", "L20", "L40", "L40S", "RTX 4090", "RTX 6000 Ada"),
    (9, 0): (
        *("H100 80GB", "H100 PCIe", "H100 NVL", "H200", "H200 NVL", "GH200 96GB", "GH200 144GB"),
        *("H800", "H800 PCIe", "H20", "H20-3e"),
    ),
    (10, 0): ("B200", "GB200"),
    (10, 3): ("B300", "GB300"),
    (12, 0): ("RTX 5090", "RTX PRO 6000", "RTX PRO 6000 Max-Q", "RTX PRO 6000 Server"),
}
# These only size kernels' grids and scratch space, so a few more or fewer do no harm.
_MULTIPROCESSORS = {
    **dict.fromkeys(("V100 16GB", "V100 32GB", "V100 PCIe 16GB", "V100 PCIe 32GB", "A10G"), 80),
    **dict.fromkeys(("A800 40GB", "A800 80GB"), 108),
    **dict.fromkeys(("A40", "RTX A6000"), 84),
    **dict.fromkeys(("L40", "L40S", "RTX 6000 Ada"), 142),
    **dict.fromkeys(("H100 NVL", "H200 NVL", "H800"), 132),
    **dict.fromkeys(("H20", "H20-3e"), 78),
    **dict.fromkeys(("B200", "B300"), 148),
    "T4": 40,
    "A10": 72,
    "A30": 56,
    "L4": 58,
    "L20": 92,
    "H800 PCIe": 114,
    "GB300": 152,
    "RTX 3090": 82,
    "RTX 4090": 128,
    "RTX 5090": 170,
    "RTX A5000": 64,
    "RTX PRO 6000 Server": 188,
    **MULTIPROCESSORS,
}


def card_of(name: str) -> Card:
    """By NVML's model name, or as people spell it."""
    gpu = find_gpu(name)
    if gpu is None:
        raise ValueError(f"{name!r} is not a known GPU")
    if gpu.name == "H100 80GB":
        return H100
    major, minor = next(generation for generation, names in _GENERATIONS.items() if gpu.name in names)
    return Card(f"NVIDIA {gpu.name}", major, minor, _MULTIPROCESSORS[gpu.name])

"""What each card's data sheet says beside its memory and its peak, which `hardware.py` has."""

from typing import NamedTuple

PCIE_3, PCIE_4, PCIE_5 = 16, 32, 64


class Chip(NamedTuple):
    generation: tuple[int, int]  # CUDA's compute capability
    multiprocessors: int
    boost_megahertz: int
    memory_gb_s: int
    pcie_gb_s: int  # these two in one direction
    nvlink_gb_s: int = 0  # only where a board joins all of a node's cards

    @property
    def lanes(self) -> int:
        """Of fp32, in each multiprocessor."""
        return 64 if self.generation <= (8, 0) else 128

    @property
    def plain_flops(self) -> float:
        """In fp32, with no tensor cores."""
        return 2e6 * self.lanes * self.multiprocessors * self.boost_megahertz


CHIPS = {
    **dict.fromkeys(("V100 16GB", "V100 32GB"), Chip((7, 0), 80, 1530, 900, PCIE_3, 150)),
    **dict.fromkeys(("V100 PCIe 16GB", "V100 PCIe 32GB"), Chip((7, 0), 80, 1380, 900, PCIE_3)),
    "T4": Chip((7, 5), 40, 1590, 320, PCIE_3),
    "A100 40GB": Chip((8, 0), 108, 1410, 1555, PCIE_4, 300),
    "A100 80GB": Chip((8, 0), 108, 1410, 2039, PCIE_4, 300),
    "A800 40GB": Chip((8, 0), 108, 1410, 1555, PCIE_4),
    "A800 80GB": Chip((8, 0), 108, 1410, 2039, PCIE_4, 200),
    "A30": Chip((8, 0), 56, 1440, 933, PCIE_4),
    "A10": Chip((8, 6), 72, 1695, 600, PCIE_4),
    "A10G": Chip((8, 6), 80, 1710, 600, PCIE_4),
    "A40": Chip((8, 6), 84, 1740, 696, PCIE_4),
    "RTX 3090": Chip((8, 6), 82, 1695, 936, PCIE_4),
    "RTX A5000": Chip((8, 6), 64, 1695, 768, PCIE_4),
    "RTX A6000": Chip((8, 6), 84, 1800, 768, PCIE_4),
    "L4": Chip((8, 9), 58, 2040, 300, PCIE_4),
    "L20": Chip((8, 9), 92, 2520, 864, PCIE_4),
    "L40": Chip((8, 9), 142, 2490, 864, PCIE_4),
    "L40S": Chip((8, 9), 142, 2520, 864, PCIE_4),
    "RTX 4090": Chip((8, 9), 128, 2520, 1008, PCIE_4),
    "RTX 6000 Ada": Chip((8, 9), 142, 2505, 960, PCIE_4),
    "H100 80GB": Chip((9, 0), 132, 1980, 3352, PCIE_5, 450),
    "H100 NVL": Chip((9, 0), 132, 1785, 3938, PCIE_5),
    **dict.fromkeys(("H100 PCIe", "H800 PCIe"), Chip((9, 0), 114, 1755, 2000, PCIE_5)),
    "H200": Chip((9, 0), 132, 1980, 4800, PCIE_5, 450),
    "H200 NVL": Chip((9, 0), 132, 1785, 4800, PCIE_5),
    "GH200 96GB": Chip((9, 0), 132, 1980, 4000, PCIE_5),
    "GH200 144GB": Chip((9, 0), 132, 1980, 4900, PCIE_5),
    "H800": Chip((9, 0), 132, 1980, 3352, PCIE_5, 200),
    "H20": Chip((9, 0), 78, 1980, 4000, PCIE_5, 450),
    "H20-3e": Chip((9, 0), 78, 1980, 4800, PCIE_5, 450),
    "B200": Chip((10, 0), 148, 1965, 7700, PCIE_5, 900),
    "GB200": Chip((10, 0), 152, 2062, 8000, PCIE_5, 900),
    "B300": Chip((10, 3), 148, 2032, 7700, PCIE_5, 900),
    "GB300": Chip((10, 3), 152, 2070, 8000, PCIE_5, 900),
    "RTX 5090": Chip((12, 0), 170, 2407, 1792, PCIE_5),
    "RTX PRO 6000": Chip((12, 0), 188, 2617, 1792, PCIE_5),
    "RTX PRO 6000 Max-Q": Chip((12, 0), 188, 2280, 1792, PCIE_5),
    "RTX PRO 6000 Server": Chip((12, 0), 188, 2430, 1597, PCIE_5),
}

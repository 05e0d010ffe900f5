"""GPUs by name: their memory and their dense peak. A card that is not listed has neither."""

import re
from dataclasses import dataclass

from stepwatch.model.chips import CHIPS
from stepwatch.model.choices import squashed

_BRANDS = re.compile(r"nvidia|tesla|geforce")
_PRO_6000, _PRO_WORDS = "(?:rtx)?pro6000", "blackwell workstation edition 96gb?"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_mib: int  # the total that NVML reports, with ECC as the card ships
    tera_16_bit: float | None  # dense TFLOP/s on tensor cores, accumulating in fp32
    tera_32_bit: float | None  # the same in TF32; before Ampere, plain fp32
    pattern: str  # the whole name, without brand, case and separators
    has_bf16: bool = True

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib << 20


def _named(chip: str, optional: str, required: str = "") -> str:
    """A chip, then words in any order. Any other word (Laptop, MIG, D) makes it another product."""
    words = f"(?:{'|'.join(optional.split())})*"
    return f"{chip}{words}(?:{required}){words}"


# Memory is the total in published nvidia-smi output; the H100's and H200's were recorded through NVML.
# Peaks are NVIDIA's figures without sparsity. The comments say where each was read. Where a TF32 peak is not
# listed there, it is half the 16-bit one, as on all of these chips. The first match wins.
GPUS = (
    # torchtitan's get_peak_flops; TF32 of the H100 80GB, H100 PCIe and A100 from Lightning's throughput table
    Gpu("B200", 183_359, 2250, 1125, _named("b200", "sxm6? 180gb? hbm3e")),
    Gpu("H200", 143_771, 989, 494.7, _named("h200", "sxm5? 141gb? hbm3e")),
    Gpu("H100 80GB", 81_559, 989, 494.7, _named("h100", "sxm5? 80gb? hbm3")),
    Gpu("H100 PCIe", 81_559, 756, 378, _named("h100", "80gb? hbm2e", "pcie")),
    Gpu("H100 NVL", 95_830, 835, 417.5, _named("h100", "nvl pcie 94gb? hbm3", "nvl|94gb?")),
    Gpu("A100 80GB", 81_920, 312, 156, _named("a100", "sxm4? pcie 80gb? hbm2e")),
    Gpu("A100 40GB", 40_960, 312, 156, _named("a100", "sxm4? pcie hbm2", "40gb?")),
    # The H100 NVL's peak, which agrees with Lightning's rounded 1.7e15 with sparsity
    Gpu("H200 NVL", 143_771, 835, 417.5, _named("h200", "pcie 141gb? hbm3e", "nvl")),
    # LLMRoofline's hardware table. A GH200's 120GB or 480GB is its CPU's memory.
    Gpu("GH200 96GB", 97_871, 989, 494.7, _named("gh200", "96gb? 120gb? 480gb? hbm3")),
    Gpu("H800", 81_559, 989, 494.7, _named("h800", "sxm5? 80gb? hbm3")),
    Gpu("H20", 97_871, 148, 74, _named("h20", "96gb? hbm3")),
    Gpu("L40S", 46_068, 362, 181, _named("l40s", "48gb?")),
    # Lightning's throughput table. For the A40, A6000, 4090 and 3090 it has TF32; 16 bits run at twice that.
    Gpu("L40", 46_068, 181, 90.5, _named("l40", "48gb?")),
    Gpu("L4", 23_034, 121, 60, _named("l4", "24gb?")),
    Gpu("A40", 46_068, 149.7, 74.8, _named("a40", "48gb?")),
    Gpu("RTX A6000", 49_140, 154.8, 77.4, _named("(?:rtx)?a6000", "48gb?")),
    Gpu("RTX 4090", 24_564, 165.2, 82.6, _named("(?:rtx)?4090", "24gb?")),
    Gpu("RTX 3090", 24_576, 71, 35.6, _named("(?:rtx)?3090", "24gb?")),
    Gpu("A10", 22_731, 125, 62.5, _named("a10", "24gb?")),
    Gpu("T4", 15_360, 65, 8.1, _named("t4", "16gb?"), has_bf16=False),
    Gpu("V100 16GB", 16_384, 125, 15.7, _named("v100", "sxm2? 16gb?"), has_bf16=False),
    Gpu("V100 32GB", 32_768, 125, 15.7, _named("v100", "sxm2?", "32gb?"), has_bf16=False),
    Gpu("V100 PCIe 16GB", 16_384, 112, 14, _named("v100", "16gb?", "pcie"), has_bf16=False),
    Gpu("V100 PCIe 32GB", 32_768, 112, 14, _named("v100", "pcie", "32gb?"), has_bf16=False),
    # torchtitan's get_peak_flops. NVML calls a B300 "SXM6 AC" or "SXM6 PC".
    Gpu("GB200", 189_471, 2500, 1250, _named("gb200", "186gb? hbm3e")),
    Gpu("GB300", 284_208, 2500, 1250, _named("gb300", "288gb? hbm3e")),
    Gpu("B300", 275_040, 2250, 1125, _named("b300", "sxm6? ac pc 288gb? hbm3e")),
    # The GH200 96GB's and the H20's chips with more memory. torchtitan gives these names the same peaks.
    Gpu("GH200 144GB", 146_831, 989, 494.7, _named("gh200", "hbm3e", "144gb?")),
    Gpu("H20-3e", 143_771, 148, 74, _named("h20", "141gb?", "(?:hbm)?3e|141gb?")),
    # verl's get_device_flops
    Gpu("A800 80GB", 81_920, 312, 156, _named("a800", "sxm4? pcie 80gb? hbm2e")),
    Gpu("A800 40GB", 40_960, 312, 156, _named("a800", "sxm4? pcie active hbm2", "40gb?")),
    Gpu("L20", 46_068, 119.5, 59.8, _named("l20", "48gb?")),
    # nanochat's get_peak_flops, whose figure for an H800 is the H100 PCIe's
    Gpu("H800 PCIe", 81_559, 756, 378, _named("h800", "80gb? hbm2e", "pcie")),
    Gpu("A30", 24_576, 165, 82.5, _named("a30", "24gb?")),
    # Tensor cores and clocks from llm.c's mfu.h (256 at 1,695 MHz, and 568 at 2,505), at the 256 FLOP a
    # cycle of the A6000's and the L40's cores above. GeForce cards accumulate in fp32 at half that rate.
    Gpu("RTX A5000", 24_564, 111.1, 55.5, _named("(?:rtx)?a5000", "24gb?")),
    Gpu("RTX 6000 Ada", 49_140, 364.2, 182.1, _named("(?:rtx)?6000ada", "generation 48gb?")),
    # NVIDIA's RTX Blackwell PRO whitepaper, read as quoted by others; the first is also on hmc-tech.com
    Gpu("RTX PRO 6000", 97_887, 503.8, 251.9, _named(_PRO_6000, _PRO_WORDS)),
    Gpu("RTX PRO 6000 Max-Q", 97_887, 438.9, 219.5, _named(_PRO_6000, _PRO_WORDS, "maxq")),
    # Published peaks disagree (A10G) or were not checked, so these have memory only.
    Gpu("A10G", 23_028, None, None, _named("a10g", "24gb?")),
    Gpu("RTX PRO 6000 Server", 97_887, None, None, _named(_PRO_6000, _PRO_WORDS, "server")),
    Gpu("RTX 5090", 32_607, None, None, _named("(?:rtx)?5090", "32gb?")),
)


def find_gpu(name: str) -> Gpu | None:
    """By NVML's model name, or as people spell it."""
    spelling = _BRANDS.sub("", squashed(name))
    return next((gpu for gpu in GPUS if re.fullmatch(gpu.pattern, spelling)), None)


def share_of_card(model_name: str, multiprocessors: int | None) -> float | None:
    """How much of the card's peak a MIG slice with that many multiprocessors has."""
    gpu = find_gpu(model_name)
    total = CHIPS[gpu.name].multiprocessors if gpu else None
    return multiprocessors / total if multiprocessors and total and multiprocessors <= total else None


def peak_flops(model_name: str, precision: str) -> float | None:
    """Dense FLOP a second. fp32 has the TF32 peak where there is one, as a job may switch that on."""
    gpu = find_gpu(model_name)
    if gpu is None or (precision.startswith("bf16") and not gpu.has_bf16):
        return None
    by_format = {"fp32": gpu.tera_32_bit, "bf16": gpu.tera_16_bit, "fp16": gpu.tera_16_bit}
    tera = by_format.get(precision.partition("-")[0])
    return tera * 1e12 if tera else None

"""The seconds that one kernel takes on a card."""

from __future__ import annotations

import math
from typing import NamedTuple

from stepwatch.model.speed.card import Card

_TILES = ((256, 128), (128, 256), (128, 128), (128, 64), (64, 128), (64, 64), (64, 32), (32, 32))
_SPLITS, _LEAST_DEPTH = (1, 2, 4, 8, 16), 256  # a deep product with few tiles is split along its depth
ATTENTION_ROWS = 128  # of queries, for each block
BACKWARD_PRODUCTS = 2.5  # of attention's forward, as it works the scores out again

# No timing of ours lies behind these. The first two are FlashAttention's authors', for their second version:
# about 335 TFLOP/s on an H100, and twice the speed of the memory-efficient kernel.
OLD_FLASH_FLOP_A_CYCLE, EFFICIENT_OF_FLASH = 1400, 0.5
CONVOLUTION_OF_PRODUCT = 0.7
PCIE_SHARE = 0.8
UNMEASURED = ("convolution", "depthwise", "efficient_attention", "flash_attention", "unknown")  # backward too


class Work(NamedTuple):
    kind: str
    bytes: float  # read and written, once each
    # A product's batch, rows, columns and depth. Attention's heads, queries, keys for each and head size.
    # Otherwise the elements.
    sizes: tuple[float, ...] = ()
    precision: str = ""

    @property
    def is_arithmetic(self) -> bool:
        return bool(self.precision)


def seconds_of(work: Work, card: Card, is_alone: bool = False) -> float:
    """In training, or else `is_alone` as in a benchmark. For `unknown` work, the least that it can take."""
    fitted, kind, least = card.fitted, work.kind, card.fitted["kernel_seconds"]
    if kind in ("pinned_copy", "pageable_copy"):
        rate = card.chip.pcie_gb_s * 1e9 * PCIE_SHARE
        return work.bytes / (rate if kind == "pinned_copy" else min(rate, fitted["pageable_bytes_a_second"]))
    if not work.is_arithmetic:
        per_cycle = fitted.get(f"{'strided' if kind == 'depthwise' else kind}_elements_a_cycle")
        compute = work.sizes[0] / (per_cycle * card.cycles) if per_cycle else 0.0
        share = fitted.get(f"{kind}_bandwidth_share", fitted["stream_bandwidth_share"])
        return least + max(compute, work.bytes / (share * card.bandwidth))
    if "attention" in kind:
        compute, share = _attention(work, card), fitted["attention_bandwidth_share"]
        least *= fitted["attention_kernels"]
    else:
        compute, share = _product(work, card), fitted["product_bandwidth_share"]
    if work.precision in ("fp8", "16", "tf32"):  # a short burst of tensor cores ends before the clock falls
        compute *= 1 + fitted["throttling"] * (
            compute / (compute + fitted["burst_seconds"]) if is_alone else 1
        )
    memory = work.bytes / (
        share * card.bandwidth * (fitted["cache_gain"] if work.bytes < card.cache_bytes else 1)
    )
    # Loads overlap arithmetic, but not wholly where the two take about as long.
    power = fitted["overlap_power"]
    return least + float((compute**power + memory**power) ** (1 / power))


def _product(work: Work, card: Card) -> float:
    """The library picks the best tile. Tiles run in waves, one on each multiprocessor."""
    (batch, rows, columns, depth), fitted, count = work.sizes, card.fitted, card.chip.multiprocessors
    flops = card.flops(work.precision)
    if work.kind == "unaligned_product":  # an older kernel, which loads one element at a time
        flops = min(flops, fitted["unaligned_flop_a_cycle"] * card.cycles)
    elif work.kind == "convolution":
        flops *= CONVOLUTION_OF_PRODUCT
    best = math.inf
    for height, width in _TILES:
        tiles = batch * math.ceil(rows / height) * math.ceil(columns / width)
        # A small tile loads more for each FLOP.
        area = height * width + fitted["tile_edge"] * max(0.0, height + width - height * width * 384 / 32768)
        for split in _SPLITS:
            if split == 1 or (tiles < count and depth >= split * _LEAST_DEPTH):
                waves = tiles * split / count
                waves = max(1.0, waves + fitted["last_wave_share"] * (math.ceil(waves) - waves))
                seconds = waves * 2 * area * (depth / split + fitted["ramp_depth"]) * count / flops
                best = min(best, seconds + fitted["kernel_seconds"] * (split > 1))  # another sums the parts
    return best


def _attention(work: Work, card: Card) -> float:
    (heads, queries, keys, size), fitted = work.sizes, card.fitted
    blocks = max(heads * math.ceil(queries / ATTENTION_ROWS), card.chip.multiprocessors)
    # Each score also needs its softmax, which costs as much as a wider head.
    flop = 4 * blocks * ATTENTION_ROWS * (keys + fitted["ramp_keys"]) * (size + fitted["softmax_width"])
    flops = card.tensor_flops * fitted["attention_share"]
    if work.precision != "16":
        flops = min(flops, card.flops("tf32") / 3)  # three passes keep fp32's precision
    if not work.kind.startswith("cudnn") and card.chip.generation[0] in (9, 10):
        flops = min(flops, OLD_FLASH_FLOP_A_CYCLE * card.cycles * (128 + fitted["softmax_width"]) / 128)
    if work.kind.startswith("efficient"):
        flops *= EFFICIENT_OF_FLASH
    if work.kind.endswith("backward"):
        return flop * BACKWARD_PRODUCTS / (flops * fitted["attention_backward_share"])
    return flop / flops

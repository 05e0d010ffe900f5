"""A card's rates: its data sheet's, and the shares of them that kernels were measured to reach."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stepwatch.model.chips import CHIPS, Chip
from stepwatch.model.hardware import GPUS

FITTED = Path(__file__).with_name("fitted.json")  # `make speed-fit` writes it, and says what each means
SHARED = "all cards"
# By generation, the measured card whose shares the others take.
_LIKE = {
    **dict.fromkeys(((7, 0), (7, 5), (8, 0), (8, 6)), "A100 80GB"),
    (8, 9): "L40S",
    (9, 0): "H100 80GB",
    **dict.fromkeys(((10, 0), (10, 3)), "B200"),
    (12, 0): "RTX PRO 6000 Server",
}
# The second-level cache of each generation's largest chip.
_CACHE_MEGABYTES = {(8, 0): 40, (8, 9): 96, (9, 0): 50, (10, 0): 126, (10, 3): 126, (12, 0): 128}
_SAME_CHIP = {"A100 40GB": "A100 80GB"}
# FLOP a cycle of one multiprocessor's tensor cores, for cards that have no agreed peak.
_FLOP_A_CYCLE = {"A10G": 512, "RTX 5090": 512, "RTX PRO 6000 Server": 1024}

# Cards at their power limits sustain different clocks, and ranks wait for the slowest. This much slower
# is arithmetic in a large job, before Hopper and since. `make speed-accuracy` fits these two to whole steps.
SLOWEST_CARD = (0.24, 0.44)


@dataclass(frozen=True)
class Card:
    name: str
    chip: Chip
    tensor_flops: float  # in 16 bits
    fitted: Mapping[str, float]
    is_measured: bool
    gpus: int = 1  # in the job

    @property
    def slowdown(self) -> float:
        """Of arithmetic, by the slowest of the job's cards."""
        return 1 + SLOWEST_CARD[self.chip.generation >= (9, 0)] * (1 - 1 / self.gpus)

    @property
    def cycles(self) -> float:
        """A second, over all multiprocessors."""
        return self.chip.multiprocessors * self.chip.boost_megahertz * 1e6

    @property
    def bandwidth(self) -> float:
        return self.chip.memory_gb_s * 1e9

    @property
    def cache_bytes(self) -> float:
        return _CACHE_MEGABYTES.get(self.chip.generation, 6) * 1e6

    def flops(self, precision: str) -> float:
        """What a large product reaches in `fp8`, `16`, `tf32`, `fp32` or `fp64`."""
        generation, fitted = self.chip.generation, self.fitted
        if precision == "fp8" and "fp8_share" in fitted:
            return 2 * self.tensor_flops * fitted["fp8_share"]
        if precision in ("fp8", "16") or (precision == "tf32" and generation >= (8, 0)):
            return self.tensor_flops * fitted["product_share"] / (2 if precision == "tf32" else 1)
        flops = self.chip.plain_flops * fitted.get("fp32_share", fitted["fp32_share_elsewhere"])
        if precision == "fp64":
            return flops / (2 if generation[1] == 0 and generation[0] <= 10 else self.chip.lanes / 2)
        return flops


def card_of(name: str, constants: Mapping[str, Mapping[str, float]] | None = None, gpus: int = 1) -> Card:
    """By its name in `hardware.GPUS`."""
    constants, chip = constants or _fitted(), CHIPS[name]
    peak = next(gpu.tera_16_bit for gpu in GPUS if gpu.name == name)
    flops = peak * 1e12 if peak else _FLOP_A_CYCLE[name] * chip.multiprocessors * chip.boost_megahertz * 1e6
    own = _SAME_CHIP.get(name, name)
    fitted = {**constants[SHARED], **constants.get(_LIKE[chip.generation], {}), **constants.get(own, {})}
    return Card(name, chip, flops, fitted, "product_share" in constants.get(own, {}), gpus)


@functools.cache
def _fitted() -> dict[str, dict[str, float]]:
    constants: dict[str, dict[str, float]] = json.loads(FITTED.read_text())
    return constants

"""PyTorch chooses its kernels by the card's compute capability, so one card of each is rehearsed."""

import sys
from pathlib import Path

import pytest

from stepwatch.model.chips import CHIPS
from tests.support.programs import require_module
from tests.support.rehearsals import rehearse

SCRIPT = Path(__file__).with_name("jobs") / "every_card.py"
CARDS = {chip.generation: name for name, chip in reversed(CHIPS.items())}


@pytest.mark.parametrize("generation", sorted(CARDS), ids=CARDS.get)
def test_a_transformer_and_a_conv_net_get_a_verdict_and_a_step_time(generation):
    answer = rehearse("--gpu", CARDS[generation], "--steps", 2, "--", sys.executable, SCRIPT)
    assert answer["verdict"] == "fits"
    assert answer["step_seconds"] > 0
    require_module("torch")
    import torch

    lacks_kernels = generation == (7, 0) and "sm_70" not in torch._C._cuda_getArchFlags()
    assert ("no kernels for the card" in " ".join(answer["assumptions"])) == lacks_kernels

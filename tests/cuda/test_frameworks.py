"""FSDP1, tensor parallelism, Inductor and DeepSpeed over NCCL."""

import pytest
from pytest import approx

from tests.cuda.scenarios import ranks_that_read_a_loss, watch
from tests.cuda.sizes import LAYERS, MODEL_BYTES, PRODUCT_SECONDS, TOKENS, WIDTH
from tests.support.programs import require_module

STEPS = 4


def train(daemon, script, kind, *arguments, steps=STEPS):
    run = watch(daemon, script, kind, steps, *arguments)
    run.assert_ended_well()
    run.assert_counted(steps, TOKENS)
    run.assert_bytes_match_the_flight_recorder()
    return run


def test_fsdp1(daemon):
    run = train(daemon, "parallel.py", "fsdp1")
    assert run.collective_bytes(0)["reduce_scatter"] == STEPS * MODEL_BYTES


def test_tensor_parallelism(daemon):
    run = train(daemon, "parallel.py", "tensor")
    # Each pair of layers reduces its activations in forward, and their gradients in backward.
    assert run.collective_bytes(0)["all_reduce"] == STEPS * LAYERS * TOKENS * WIDTH * 2


def test_ddp_compiled_by_inductor(daemon):
    run = train(daemon, "parallel.py", "compiled")
    assert run.collective_bytes(0)["all_reduce"] == STEPS * MODEL_BYTES
    assert max(facts["compiled_kernels"] for facts in run.facts.values()) > 0


@pytest.mark.parametrize(("stage", "reduction"), [(1, "all_reduce"), (3, "reduce_scatter")])
def test_zero(daemon, stage, reduction):
    require_module("deepspeed")
    run = train(daemon, "zero.py", stage)
    assert run.collective_bytes(0)[reduction] >= STEPS * MODEL_BYTES
    assert ranks_that_read_a_loss(daemon) == {0, 1}


def test_zero_2_waits_for_its_overlapped_reduction_in_synchronize_and_that_is_communication(daemon):
    require_module("deepspeed")
    lateness = 2
    run = train(daemon, "zero.py", 2, lateness)
    waiting, late = run.phase_seconds(0), run.phase_seconds(1)
    assert waiting["communication"] - late.get("communication", 0) == approx(STEPS * lateness, rel=0.2)
    assert waiting["backward"] < STEPS * (2 * LAYERS * PRODUCT_SECONDS + lateness / 4)

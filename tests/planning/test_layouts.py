"""Plans for jobs that split their model, and the layouts that are advised."""

import pytest
from pytest import approx

from tests.planning.jobs import LLAMA, SFT

EXPERTS = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151_936,
}
LARGE = LLAMA | {"hidden_size": 8192, "intermediate_size": 28_672, "num_attention_heads": 64}
LARGE |= {"num_hidden_layers": 80}


@pytest.mark.parametrize("framework", ["fsdp2", "ddp", "megatron"])
def test_each_stage_has_a_peak_and_the_job_has_the_highest(plan, run, framework):
    keys = SFT | {
        "framework": framework,
        "world_size": 10,
        "pipeline_parallel": 5,
        "gradient_accumulation": 8,
    }
    found = plan(**keys)
    peaks = [stage["peak_allocated_bytes"] for stage in found["stages"]]
    assert [stage["layers"] for stage in found["stages"]] == [6, 6, 7, 7, 6]
    assert found["peak_allocated_bytes"] == max(peaks)
    assert peaks[2] > peaks[3]  # with one more micro-batch in flight
    assert [bool(stage["components"]["logits"]) for stage in found["stages"]][:4] == [False] * 4
    assert "stage 4, 6 layers" in run(**keys).output


def test_a_rank_of_a_context_group_keeps_its_share_of_the_tokens(plan):
    whole = plan(**SFT)["components"]
    split = plan(**SFT | {"context_parallel": 4, "sequence_length": 4 * 4096})["components"]
    assert (split["logits"], split["weights"]) == (whole["logits"], whole["weights"])
    assert split["activations"] == approx(whole["activations"], rel=0.06)


def test_only_sequence_parallelism_splits_the_logits(plan):
    whole = plan(**SFT)["components"]["logits"]
    assert plan(**SFT, tensor_parallel=4)["components"]["logits"] == approx(whole, rel=0.001)
    assert plan(**SFT, tensor_parallel=4, sequence_parallel=True)["components"]["logits"] < whole / 2


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"world_size": 16, "tensor_parallel": 16}, "does not divide the 8 key-value heads"),
        ({"world_size": 64, "pipeline_parallel": 64}, "more than the 32 layers"),
        ({"expert_parallel": 2}, "needs a model with experts"),
        ({"context_parallel": 2, "sequence_length": 1026}, "does not divide the 1026 tokens"),
        ({"framework": "deepspeed", "tensor_parallel": 2}, "stepwatch rehearse"),
    ],
)
def test_a_layout_that_cannot_run_or_is_not_modelled_gets_a_reason_and_no_verdict(plan, keys, reason):
    found = plan(**SFT | keys, gpu="H100")
    assert found["peak_allocated_bytes"] is found["verdict"] is None
    assert reason in found["assumptions"][0]


@pytest.mark.parametrize(
    "keys",
    [
        {"model": LARGE, "framework": "megatron", "world_size": 128, "gradient_accumulation": 4},
        {"model": EXPERTS, "framework": "megatron", "world_size": 32},
        {"sequence_length": 65_536, "world_size": 32},
    ],
)
def test_each_advised_layout_fits_on_the_same_gpus_with_the_same_batch(plan, keys):
    found = plan(**SFT | keys, gpu="H100")
    assert found["verdict"] == "does_not_fit"
    assert found["layouts"]
    for layout in found["layouts"]:
        again = plan(**SFT | keys | layout["keys"], gpu="H100")
        assert (again["verdict"], again["peak_allocated_bytes"]) == ("fits", layout["peak_allocated_bytes"])
        for key in ("world_size", "train_batch_size"):
            assert again["job"][key] == found["job"][key]
    assert any(key.endswith("_parallel") for change in found["changes"] for key in change["keys"])


def test_megatron_is_advised_only_what_megatron_can_do(plan):
    keys = SFT | {"model": LARGE, "framework": "megatron", "world_size": 64}
    changes = plan(**keys, gpu="H100")["changes"]
    assert changes
    for change in changes:
        assert not {"framework", "offload"} & set(change["keys"])
        assert change["keys"].get("sharding") in (None, "shard_optimizer")
        assert plan(**keys | change["keys"], gpu="H100")["verdict"] == "fits"

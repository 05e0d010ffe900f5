import pytest

from stepwatch.planning.local_gpu import NoGpuError, local_target
from tests.planning.jobs import SFT
from tests.support.nvml import NO_DRIVER, StandIn
from tests.support.programs import require_program

H100 = 85_520_809_984
TOO_BIG = [
    {"micro_batch_size": 8},
    {"framework": "single", "world_size": 1, "precision": "fp32"},
    {"framework": "ddp", "attention": "eager", "micro_batch_size": 6},
    {"framework": "deepspeed", "sharding": "zero1", "world_size": 2},
    {"sharding": "hybrid_shard", "shard_size": 2},
    {"sequence_length": 2**20},
]


@pytest.mark.parametrize(
    ("gpu", "memory"),
    [
        *((name, H100) for name in ("H100", "h100-80gb", " NVIDIA H100 80GB HBM3", "h100_sxm", "81559 MiB")),
        ("A100 40GB", 40 * 2**30),
        ("80GB", 80 * 10**9),
        ("24GiB", 24 * 2**30),
    ],
)
def test_a_gpu_is_a_name_or_a_size(plan, gpu, memory):
    assert plan(parameters="1B", gpu=gpu)["gpu"]["memory_bytes"] == memory


def test_a_name_with_two_sizes_says_which_was_taken(plan):
    assert "A100-40GB" in " ".join(plan(parameters="1B", gpu="A100")["assumptions"])


def test_the_verdict_turns_at_the_ends_of_the_range(plan):
    low, high = plan(**SFT)["device_bytes"].values()
    verdicts = [plan(**SFT, gpu=size)["verdict"] for size in (low - 1, low, high - 1, high)]
    assert verdicts == ["does_not_fit", "tight", "tight", "fits"]


@pytest.mark.parametrize(("parameters", "verdict", "gpus"), [("1B", None, 1), ("70B", "does_not_fit", 14)])
def test_model_state_alone_never_fits(plan, parameters, verdict, gpus):
    found = plan(parameters=parameters, gpu="H100")
    assert found["peak_allocated_bytes"] is found["components"] is found["device_bytes"] is None
    assert (found["verdict"], found["fewest_gpus_for_model_state"]) == (verdict, gpus)
    assert "architecture" in found["assumptions"][0]


@pytest.mark.parametrize(
    ("limit", "key", "beyond"),
    [("largest_micro_batch_size", "micro_batch_size", 1), ("fewest_gpus", "world_size", -1)],
)
def test_a_limit_fits_and_one_beyond_it_does_not(plan, limit, key, beyond):
    job = {**SFT, "activation_checkpointing": True, "gpu": "H100"}
    count = plan(**job)[limit]
    assert plan(**{**job, key: count})["verdict"] == "fits"
    assert plan(**{**job, key: count + beyond})["verdict"] != "fits"


def test_the_fewest_gpus_need_no_world_size(plan):
    unsized = plan(**{**SFT, "world_size": ""}, gpu="H100")
    assert unsized["verdict"] is None
    assert unsized["fewest_gpus"] == plan(**SFT, gpu="H100")["fewest_gpus"] > 1


@pytest.mark.parametrize("keys", TOO_BIG)
@pytest.mark.slow
def test_each_change_fits_with_the_figure_that_it_states(plan, keys):
    job = {**SFT, **keys, "gpu": "H100"}
    changes = plan(**job)["changes"]
    assert changes
    for change in changes:
        changed = plan(**{**job, **change["keys"]})
        assert changed["verdict"] == "fits"
        assert changed["peak_allocated_bytes"] == change["peak_allocated_bytes"]


def test_the_first_change_keeps_the_batch_the_gpus_and_the_numerics(plan):
    first = plan(**{**SFT, "micro_batch_size": 8}, gpu="H100")["changes"][0]["keys"]
    assert not first.keys() & {"world_size", "precision", "lora_rank", "offload", "sequence_length"}
    assert first.get("micro_batch_size", 8) * first.get("gradient_accumulation", 1) == 8


@pytest.fixture
def nvml(folder, monkeypatch):
    require_program("cc")
    stand_in = StandIn(folder)
    for name, value in stand_in.env.items():
        monkeypatch.setenv(name, value)
    return stand_in


def test_auto_is_this_machines_card(plan, nvml):
    assert plan(**SFT, gpu="auto")["gpu"] == {"name": "NVIDIA H200", "memory_bytes": 150_754_820_096}


def test_auto_under_mig_is_a_slice_and_not_the_whole_card(plan, nvml):
    nvml.set(0, mig=True)
    found = plan(**SFT, gpu="auto")["gpu"]
    assert found["name"] == "MIG slice of NVIDIA H200"
    assert found["memory_bytes"] < 150_754_820_096 / 2


def test_auto_without_a_driver_exits_1(run, nvml):
    nvml.node.driver_error = NO_DRIVER
    result = run(**SFT, gpu="auto")
    assert result.exit_code == 1
    assert "give --gpu a name or a size" in result.output


def test_a_hung_driver_ends_at_the_limit(nvml):
    nvml.node.init_hangs = True
    with pytest.raises(NoGpuError, match="did not answer"):
        local_target(limit_seconds=0.5)

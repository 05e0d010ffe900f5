import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, require_module
from tests.support.rehearsals import rehearse


def test_each_stage_of_a_megatron_pipeline_is_played_once():
    require_module("megatron")
    answer = rehearse(
        "--world-size", 64, "--", sys.executable, ROOT / "tests/cuda/jobs/with_megatron.py", 2, 2, 1
    )
    assert [(each["rank"], each["coordinates"]["pipeline"]) for each in answer["stages"]] == [(0, 0), (32, 1)]
    assert (answer["job"]["tensor_parallel"], answer["job"]["pipeline_parallel"]) == (2, 2)
    assert answer["peak_allocated_bytes"] == max(each["peak_allocated_bytes"] for each in answer["stages"])
    assert answer["flop_per_step"] > 6 * 2 * 2 * 64 * 4 * 12 * 128**2 / 4


@pytest.mark.parametrize("framework", ["pytorch", "deepspeed"])
def test_stages_tell_each_other_their_shapes(framework):
    require_module("deepspeed")
    answer = rehearse(
        "--world-size", 16, "--", sys.executable, Path(__file__).with_name("jobs") / "pipelined.py", framework
    )
    assert ([each["rank"] for each in answer["stages"]], answer["rehearsed"]["rank"]) == ([0, 8], 8)
    assert (answer["components"]["weights"], answer["parameters"]) == (4 * 1024 * 4096, 5 * 1024 * 1024)
    assert answer["phase_seconds"]["communication"] > 0

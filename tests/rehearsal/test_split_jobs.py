"""Plans for PyTorch's own model parallelism, against the standard loop's rehearsal of each stage."""

import json

import pytest
from pytest import approx

from benchmarks.memory.tuning_jobs import model
from stepwatch.jobspec import job_from_mapping
from stepwatch.model.memory import predict
from tests.support.rehearsals import rehearse

SMALL_VOCABULARY = {"vocab_size": 8192, "bos_token_id": None, "eos_token_id": None}


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llama-3.1-8b", {"pipeline_parallel": 2, "context_parallel": 2, "sequence_parallel": True}),
        ("qwen3-30b-a3b", {"expert_parallel": 8}),
    ],
)
def test_each_stage_is_planned_as_it_is_rehearsed(tmp_path, name, layout):
    (tmp_path / "config.json").write_text(json.dumps(model(name, 2) | SMALL_VOCABULARY))
    keys = {"model": "config.json", "framework": "fsdp2", "world_size": 16, "tensor_parallel": 2, **layout}
    keys |= {"precision": "bf16", "micro_batch_size": 1, "sequence_length": 8192, "gradient_accumulation": 2}
    answer = rehearse("--steps=2", *(f"--{k.replace('_', '-')}={v}" for k, v in keys.items()), cwd=tmp_path)
    stages = predict(job_from_mapping(keys, tmp_path).resolve()).stages
    assert [stage.peak.allocated_bytes for stage in stages] == [
        approx(stage["peak_allocated_bytes"], rel=0.05) for stage in answer["stages"]
    ]

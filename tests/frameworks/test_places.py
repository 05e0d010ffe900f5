"""A rank's place under real frameworks, on PyTorch's fake process group, as rank 13 of 16."""

import pytest

from tests.support.programs import require_module

require_module("accelerate")

# ruff: noqa: E402

import torch.distributed as dist
from accelerate import ParallelismConfig
from torch import nn, optim
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore

from stepwatch.client.pytorch.description import meshes
from stepwatch.client.pytorch.description.place import coordinates
from stepwatch.client.pytorch.description.subject import Seen
from stepwatch.client.pytorch.description.weights import stage_counts
from stepwatch.jobspec.resolve import resolve_job
from stepwatch.model.state import model_state_bytes
from tests.support.described import describe_job, subject_of

PARAMETERS = 16 * 16 + 16


@pytest.fixture(autouse=True)
def rank_13():
    dist.init_process_group("fake", store=FakeStore(), rank=13, world_size=16)
    yield
    dist.destroy_process_group()


def mesh_of(**sizes):
    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def cut(mesh):
    return parallelize_module(nn.Linear(16, 16), mesh, ColwiseParallel(), src_data_rank=None)


def found(model, **seen):
    """Each axis's coordinate and size, and the parameters of the model or of its stage."""
    subject = subject_of(model, None, None, Seen(**seen))
    keys, place = describe_job(model, seen=subject.seen), coordinates(subject)
    axes = place and {axis: (at, keys.get(f"{axis}_parallel")) for axis, at in place.items()}
    return axes, (stage_counts(subject) or keys).get("parameters")


def test_data_parallelism_alone():
    assert found(fully_shard(nn.Linear(16, 16))) == ({"data": (13, None)}, PARAMETERS)


def test_four_named_axes():
    mesh = mesh_of(pp=2, dp=2, cp=2, tp=2)
    model = fully_shard(cut(mesh["tp"]), mesh=mesh["dp", "cp"]._flatten("dp_cp"))
    axes = {"pipeline": (1, 2), "data": (1, None), "context": (0, 2), "tensor": (1, 2)}
    assert found(model) == (axes, PARAMETERS)


def test_dimensions_are_known_by_what_they_do_in_any_order():
    mesh = mesh_of(a=2, b=4, c=2)
    model = fully_shard(cut(mesh["c"]), mesh=mesh["b"])
    stages = dist.get_process_group_ranks(mesh.get_group("a"))
    assert found(model, pipeline=stages)[0] == {"pipeline": (1, 2), "data": (2, None), "tensor": (1, 2)}
    assert found(model)[0] is None  # nothing says what the first dimension is for
    model = cut(mesh["a"])
    stages = dist.get_process_group_ranks(mesh.get_group("c"))
    assert found(model, pipeline=stages)[0] == {"tensor": (1, 2), "data": (2, None), "pipeline": (1, 2)}


def test_a_mesh_with_no_names():
    assert found(cut(init_device_mesh("cpu", (16,))))[0] == {"data": (0, None), "tensor": (13, 16)}


def test_experts_are_no_tensor_axis():
    model, mesh = nn.Linear(16, 16), mesh_of(edp=4, ep=4)
    model.weight = nn.Parameter(distribute_tensor(model.weight, mesh["ep"], [Shard(0)], src_data_rank=None))
    assert found(model) == ({"data": (13, None), "expert": (1, 4)}, PARAMETERS)
    spec = resolve_job("job", {"world_size": 16, "sharding": "no_shard"}, None, describe_job(model), [])
    assert model_state_bytes(spec) is None


def test_the_parallelism_config_of_accelerate():
    mesh = ParallelismConfig(dp_replicate_size=2, dp_shard_size=2, cp_size=2, tp_size=2).build_device_mesh(
        "cpu"
    )
    model = fully_shard(cut(mesh["tp"]), mesh=mesh["dp_replicate", "dp_shard_cp"])
    assert found(model) == ({"data": (3, None), "context": (0, 2), "tensor": (1, 2)}, PARAMETERS)


def test_layers_split_by_hand_have_a_place_and_no_known_size():
    named = meshes.named_axes(mesh_of(dp=4, tp=4))
    assert found(nn.Linear(16, 4), named_axes=named) == ({"data": (3, None), "tensor": (1, 4)}, None)


def test_the_mesh_of_an_inference_engine_is_not_that_of_training():
    named = meshes.named_axes(mesh_of(dp=4, tp=4))
    assert found(fully_shard(nn.Linear(16, 16)), named_axes=named) == ({"data": (13, None)}, PARAMETERS)


def test_stages_that_share_a_rank_and_an_optimizer_count_once():
    stages = [nn.Linear(16, 16), nn.Linear(16, 16)]
    optimizer = optim.SGD(nn.ModuleList(stages).parameters())
    assert describe_job(stages[0], optimizer, seen=Seen(stages, [13]))["parameters"] == 2 * PARAMETERS


def test_a_layout_that_nothing_explains_gives_no_place():
    group = mesh_of(a=4, b=4).get_group("a")
    assert found(DistributedDataParallel(nn.Linear(16, 16), process_group=group, init_sync=False))[0] is None
    assert found(nn.Linear(16, 16))[0] is None
    assert found(nn.Linear(16, 16), pipeline=[2, 13])[0] is None

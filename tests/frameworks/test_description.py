"""describe_job on real models. Sharded ones sit on PyTorch's fake process group, as rank 0 of 8."""

import json
from functools import partial

import pytest

from tests.support.programs import require_module

require_module("peft")  # which brings torch and transformers

# ruff: noqa: E402

import peft
import torch
import torch.distributed as dist
import transformers
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import LlamaConfig, LlamaForCausalLM

from stepwatch.jobspec.resolve import resolve_job
from stepwatch.model.architecture import describe_architecture
from stepwatch.model.memory import predict
from tests.support.described import describe_job

# Sizes that 8 ranks do not divide, so that shards are padded.
EMBEDDING = 101 * 12
PARAMETERS = EMBEDDING + 2 * (4 * 12 * 12 + 3 * 12 * 22 + 2 * 12) + 12
TOKENS = torch.zeros(1, 4, dtype=torch.long)


def llama(**keys):
    sizes = {"hidden_size": 12, "intermediate_size": 22, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=101, tie_word_embeddings=True, **sizes, **keys))


def assert_says(described, **expected):
    assert {key: described.get(key) for key in expected} == expected


@pytest.fixture
def eight_ranks():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    yield
    dist.destroy_process_group()


def fully_sharded(model, **options):
    for module in (*model.model.layers, model):
        fsdp.fully_shard(module, **options)
    return model


def at_each_stage(model):
    """Before the first forward, while weights are gathered, and after backward."""
    yield describe_job(model)
    loss = model(TOKENS, labels=TOKENS).loss
    yield describe_job(model)
    loss.backward()
    yield describe_job(model)


def test_a_hugging_face_model_needs_no_yaml():
    model = llama(attn_implementation="eager")
    model.gradient_checkpointing_enable()
    described = describe_job(torch.compile(model), torch.optim.AdamW(model.parameters()), torch.bfloat16)
    spec = resolve_job("job", {}, None, json.loads(json.dumps(described)), [])
    assert spec.warnings == ()
    assert spec.parameters == spec.trainable_parameters == spec.architecture.parameters == PARAMETERS
    assert_says(described, framework="single", precision="bf16-mixed", optimizer="adamw")
    assert_says(described, attention="eager", activation_checkpointing=True, lora_rank=None)


def test_the_config_is_strict_json_of_bounded_size():
    model = llama(num_labels=5000, limits=[0, float("inf")], scale=float("nan"), table=list(range(30_000)))
    config = describe_job(model)["model_config"]
    assert len(json.dumps(config, allow_nan=False)) < 64 * 1024
    assert config["hidden_size"] == 12
    assert len(model.config.id2label) == 5000


def test_adapters_on_a_16_bit_model():
    adapters = peft.LoraConfig(r=3, target_modules=["q_proj"])
    described = describe_job(peft.get_peft_model(llama().bfloat16(), adapters))
    added = 2 * 3 * (12 + 12)
    assert_says(described, parameters=PARAMETERS + added, trainable_parameters=added, lora_rank=3)
    assert_says(described, precision="bf16-true", activation_checkpointing=False)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (torch.optim.Adam, "adam"),
        (partial(torch.optim.AdamW, fused=True), "adamw_fused"),
        (torch.optim.SGD, "sgd"),
        (partial(torch.optim.SGD, momentum=0.9), "sgd_momentum"),
        (torch.optim.RMSprop, "rmsprop"),
        (torch.optim.Adadelta, None),
    ],
)
def test_optimizers(make, name):
    model = torch.nn.Linear(2, 2)
    assert_says(describe_job(model, make(model.parameters())), optimizer=name, precision="fp32")


def test_a_head_that_is_called_separately_is_counted():
    body, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()])
    assert_says(describe_job(body, optimizer), parameters=20 + 5)


def test_what_cannot_be_known_is_left_out():
    lazy = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LazyLinear(2))
    assert_says(describe_job(lazy), parameters=None, activation_checkpointing=None, framework="single")
    assert lazy[1].has_uninitialized_params()
    assert_says(describe_job(torch.nn.Linear(2, 2).double()), parameters=6, precision=None)


def test_a_failing_probe_costs_only_its_own_key():
    model = llama()
    model.config.to_dict = None
    assert_says(describe_job(model), model_config=None, parameters=PARAMETERS, attention="sdpa")


def test_ddp(eight_ranks):
    model = torch.nn.parallel.DistributedDataParallel(llama(), init_sync=False)
    assert_says(describe_job(model), framework="ddp", sharding="no_shard", parameters=PARAMETERS)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    assert_says(describe_job(model, optimizer), sharding="shard_optimizer", optimizer="adam")
    assert_says(describe_job(model.module), framework=None, sharding="no_shard")


@pytest.mark.parametrize(
    ("strategy", "original", "sharding", "shard_size"),
    [
        ("FULL_SHARD", False, "full_shard", None),
        ("SHARD_GRAD_OP", True, "shard_grad_op", None),
        ("HYBRID_SHARD", True, "hybrid_shard", 4),
    ],
)
def test_fsdp1(eight_ranks, strategy, original, sharding, shard_size):
    model = llama()
    model.lm_head.requires_grad_(not original)
    model = fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=ModuleWrapPolicy({type(model.model.layers[0])}),
        sharding_strategy=fsdp.ShardingStrategy[strategy],
        mixed_precision=fsdp.MixedPrecision(param_dtype=torch.bfloat16),
        use_orig_params=original,
        device_id=torch.device("cpu"),
        device_mesh=init_device_mesh("cpu", (2, 4), mesh_dim_names=("a", "b")) if shard_size else None,
    )
    describe_job(model)
    assert model._is_root is None  # not initialised by being described
    for described in at_each_stage(model):
        assert_says(described, framework="fsdp1", sharding=sharding, shard_size=shard_size, offload="none")
        assert_says(described, parameters=PARAMETERS, trainable_parameters=PARAMETERS - original * EMBEDDING)
        assert_says(described, precision="bf16-mixed")


@pytest.mark.parametrize(
    ("shape", "reshard", "sharding", "shard_size"),
    [
        ((8,), None, "full_shard", None),
        ((8,), False, "shard_grad_op", None),
        ((2, 4), True, "hybrid_shard", 4),
        ((4, 2), False, "hybrid_shard_grad_op", 2),
    ],
)
def test_fsdp2(eight_ranks, shape, reshard, sharding, shard_size):
    model = fully_sharded(
        llama(),
        mesh=init_device_mesh("cpu", shape, mesh_dim_names=("a", "b")[: len(shape)]),
        reshard_after_forward=reshard,
        mp_policy=fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16),
    )
    for described in at_each_stage(model):
        assert_says(described, framework="fsdp2", sharding=sharding, shard_size=shard_size, offload="none")
        assert_says(described, parameters=PARAMETERS, trainable_parameters=PARAMETERS)
        assert_says(described, precision="bf16-mixed", tensor_parallel=None)


def test_fsdp2_with_tensor_parallelism_offload_and_recomputation(eight_ranks):
    mesh = init_device_mesh("cpu", (4, 2), mesh_dim_names=("dp", "tp"))
    model = llama()
    for layer in model.model.layers:
        plan = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()}
        layer.mlp = checkpoint_wrapper(parallelize_module(layer.mlp, mesh["tp"], plan))
    assert_says(describe_job(model), tensor_parallel=2, parameters=PARAMETERS)
    fully_sharded(model, mesh=mesh["dp"], offload_policy=fsdp.CPUOffloadPolicy(pin_memory=False))
    described = describe_job(model)
    assert_says(described, tensor_parallel=2, parameters=PARAMETERS, sharding="full_shard", offload="all")
    assert_says(described, activation_checkpointing=True)


class WithOwnHead(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert = transformers.BertModel(config)


class Subclassed(transformers.BertForMaskedLM):
    pass


@pytest.mark.parametrize(
    ("build", "saved_as", "unmodelled"),
    [
        (transformers.BertForSequenceClassification, "BertForMaskedLM", "BertForSequenceClassification"),
        (lambda config: torch.nn.Sequential(transformers.BertModel(config)), "BertForMaskedLM", "BertModel"),
        (WithOwnHead, None, "WithOwnHead"),
        (transformers.BertForMaskedLM, "BertModel", None),
        (Subclassed, "BertForSequenceClassification", None),
    ],
)
def test_the_live_class_decides_whether_the_head_is_modelled(build, saved_as, unmodelled):
    sizes = {"hidden_size": 12, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=101, architectures=saved_as and [saved_as], **sizes)
    described = {**describe_job(build(config)), "micro_batch_size": 2, "sequence_length": 8}
    for file in (None, describe_architecture(config.to_dict())):
        why = predict(resolve_job("job", {}, file, described, [])).why_no_peak
        assert f"the head of '{unmodelled}' is not modelled" in why if unmodelled else why is None

"""How a fine-tuning job holds each block's weights, and which such jobs the libraries cannot run."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from stepwatch.model.adapters import Adapted, Shape, adaptable_head, adapted, adapter_shapes
from stepwatch.model.architecture import Architecture, Weight
from stepwatch.model.fsdp import ZERO_STAGES
from stepwatch.model.job import JobSpec

QUANTIZED = ("int8", "nf4")
NF4_BLOCK, NF4_BLOCKS_A_SCALE = 64, 256  # each block has a scale of one byte, and these have fp32 scales


class Held(NamedTuple):
    """One block's weights."""

    frozen: tuple[Shape, ...] = ()  # without the packed ones
    packed: tuple[int, ...] = ()  # bytes of each quantised matrix
    scales: int = 0  # bytes of their constants, which no framework shards
    trained: tuple[Shape, ...] = ()


def frozen_width(spec: JobSpec) -> int | None:
    """Bytes of a stored frozen weight that is not quantised, where `base_weights` decides them."""
    if spec.base_weights in QUANTIZED:
        return 4 if spec.upcast_unquantized or spec.precision == "fp32" else 2
    return {"fp32": 4, "bf16": 2}.get(spec.base_weights or "")


def has_reference_model(spec: JobSpec) -> bool:
    return spec.objective == "dpo" and not spec.lora_rank


def is_quantizable(name: str) -> bool:
    """bitsandbytes replaces `nn.Linear` modules. Routers and stacked experts are not such."""
    return name != "router" and not name.startswith("experts.")


def held_weights(spec: JobSpec, model: Architecture, is_reference: bool = False) -> list[Held]:
    """Of the embeddings, each layer, and the head."""
    rank = 0 if is_reference else spec.lora_rank
    names = adapted(model, spec.lora_targets) if rank else Adapted()

    def held(weights: tuple[Weight, ...], adapters: tuple[Shape, ...]) -> Held:
        if rank or is_reference:
            return _frozen(weights, spec.base_weights)._replace(trained=adapters)
        return Held(trained=tuple(weight.shape for weight in weights))

    def on(weights: Iterable[Weight], chosen: frozenset[str] = names.text) -> tuple[Shape, ...]:
        return adapter_shapes(weights, chosen, rank) if chosen else ()

    layers = {key: held(layer.weights, on(layer.weights)) for key, layer in model.distinct_layers.items()}
    return [
        held(model.embeddings + model.vision, on(model.embeddings) + on(model.vision, names.towers)),
        *(layers[id(layer)] for layer in model.layers),
        held(model.head, on(adaptable_head(model))),
    ]


def _frozen(weights: tuple[Weight, ...], kind: str | None) -> Held:
    whole, packed, scales = [], [], 0
    for weight in weights:
        if kind not in QUANTIZED or not weight.linear or not is_quantizable(weight.name):
            whole.append(weight.shape)
        elif kind == "int8":
            packed.append(weight.size)
            scales += 4 * weight.shape[0]
        else:
            blocks = math.ceil(weight.size / NF4_BLOCK)
            packed.append(math.ceil(weight.size / 2))
            scales += blocks + 4 * math.ceil(blocks / NF4_BLOCKS_A_SCALE)
    return Held(tuple(whole), tuple(packed), scales)


def why_not_tuned(spec: JobSpec) -> str | None:
    """What the libraries do not do, or do in a way that is not modelled."""
    framework, base = spec.framework, spec.base_weights
    is_fsdp, is_zero = framework.startswith("fsdp"), framework == "deepspeed"
    if spec.optimizer == "adafactor" and framework == "fsdp2":
        return "neither PyTorch's Adafactor nor transformers' can update weights that FSDP2 has sharded"
    if spec.optimizer == "muon" and (is_zero or framework == "fsdp1"):
        return f"PyTorch's Muon needs whole matrices, and {framework} flattens them"
    if base is None or not (spec.lora_rank or has_reference_model(spec)):
        return None
    if base in QUANTIZED and not spec.lora_rank:
        return "a quantised reference model is not modelled"
    if base == "int8" and (is_fsdp or ZERO_STAGES[spec.sharding] == 3):
        return "int8 weights cannot be sharded; use base_weights nf4, or keep the weights whole"
    if base in QUANTIZED and spec.upcast_unquantized and is_fsdp and spec.precision != "fp32":
        return "FSDP needs packed weights to have the type of the rest, so upcast_unquantized must be false"
    is_full = frozen_width(spec) == 4
    if is_zero and is_full != (spec.precision == "fp32"):
        return f"DeepSpeed casts frozen weights as well to the width of {spec.precision}"
    if is_full and spec.precision.endswith("-true"):
        return f"frozen weights in fp32 cannot run as {spec.precision}; use {spec.precision[:4]}-mixed"
    return None

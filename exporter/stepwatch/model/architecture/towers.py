"""The image and audio encoders that some models put before their text model, with their projectors."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stepwatch.model.architecture.blocks import linear, norm
from stepwatch.model.architecture.family import NORMS_AFTER, NORMS_BEFORE
from stepwatch.model.architecture.settings import MAX_LAYERS, Settings
from stepwatch.model.architecture.shapes import Weight

VISION, AUDIO = "vision_config", "audio_config"


def _linears(names: Iterable[str], inputs: int, outputs: int, bias: bool = False) -> list[Weight]:
    return [weight for name in names for weight in linear(name, inputs, outputs, bias)]


def _norms(kind: str, names: Iterable[str], size: int) -> list[Weight]:
    return [weight for name in names for weight in norm(kind, name, size)]


def _mlp(hidden: int, width: int, bias: bool, gated: bool = False) -> list[Weight]:
    return _linears(("gate", "up") if gated else ("up",), hidden, width, bias) + linear(
        "down", width, hidden, bias
    )


def _convolution(name: str, shape: tuple[int, ...], bias: bool = True) -> list[Weight]:
    return [Weight(name, shape), Weight(f"{name}.bias", shape[:1])][: 1 + bias]


def _projector(inputs: int, middle: int, outputs: int, bias: bool = True) -> list[Weight]:
    return linear("projector.in", inputs, middle, bias) + linear("projector.out", middle, outputs, bias)


def _sizes(hidden: int, width: int, layers: int, **others: object) -> dict[str, object]:
    return {
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_channels": 3,
        **others,
    }


def _layers(tower: Settings, kind: str = "layer", bias: bool = True, gated: bool = False) -> list[Weight]:
    hidden = tower.size("hidden_size")
    layer = _linears("qkvo", hidden, hidden, bias) + _mlp(
        hidden, tower.size("intermediate_size"), bias, gated
    )
    return (layer + _norms(kind, NORMS_BEFORE, hidden)) * tower.size("num_hidden_layers", most=MAX_LAYERS)


def _patch_shape(tower: Settings) -> tuple[int, ...]:
    patch = tower.size("patch_size")
    return tower.size("hidden_size"), tower.size("num_channels"), patch, patch


def _patch_count(tower: Settings) -> int:
    return (tower.size("image_size") // tower.size("patch_size")) ** 2


def _siglip(tower: Settings, pools: bool) -> list[Weight]:
    hidden = tower.size("hidden_size")
    weights = [
        *_convolution("patches", _patch_shape(tower)),
        Weight("positions", (_patch_count(tower), hidden)),
    ]
    weights += _layers(tower) + norm("layer", "final_norm", hidden)
    if pools:
        weights += [Weight("probe", (hidden,)), *_convolution("pool", (3 * hidden, hidden))]
        weights += linear("pool.o", hidden, hidden, True) + norm("layer", "pool_norm", hidden)
        weights += _mlp(hidden, tower.size("intermediate_size"), True)
    return weights


def _gemma3(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, _sizes(768, 3072, 12, image_size=224, patch_size=16, vision_use_head=True))
    hidden = tower.size("hidden_size")
    projector = [Weight("projector_norm", (hidden,)), Weight("projector", (text, hidden))]
    return _siglip(tower, tower.flag("vision_use_head")) + projector


def _llama4(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, _sizes(768, 5632, 34, image_size=448, patch_size=14))
    hidden, projected = tower.size("hidden_size"), tower.size("projector_output_dim", 4096)
    return [
        *linear("patches", tower.size("num_channels") * tower.size("patch_size") ** 2, hidden),
        Weight("class", (hidden,)),
        Weight("positions", (_patch_count(tower) + 1, hidden)),
        *_layers(tower),
        *_norms("layer", ("first_norm", "final_norm"), hidden),
        *linear("adapter.in", tower.size("intermediate_size"), tower.size("projector_input_dim", 4096)),
        *linear("adapter.out", projected, projected),
        *linear("projector", tower.size("vision_output_dim", 7680), text),
    ]


def _mistral3(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, _sizes(1024, 4096, 24, patch_size=16 if model.get(VISION) else 14))
    hidden, taps = tower.size("hidden_size"), model.get("vision_feature_layer")
    return [
        Weight("patches", _patch_shape(tower)),
        *_layers(tower, "rms", bias=False, gated=True),
        *_norms("rms", ("first_norm", "projector_norm"), hidden),
        *linear("merger", hidden * model.size("spatial_merge_size", 2) ** 2, hidden),
        *_projector(
            hidden * (len(taps) if isinstance(taps, list) else 1),
            text,
            text,
            model.flag("multimodal_projector_bias"),
        ),
    ]


def _qwen(
    tower: Settings, hidden: int, mlp: list[Weight], kind: str, outputs: int, patch_bias: bool
) -> list[Weight]:
    patch, merged = tower.size("patch_size"), hidden * tower.size("spatial_merge_size", 2) ** 2
    shape = hidden, tower.size("in_channels", 3), tower.size("temporal_patch_size", 2), patch, patch
    layer = linear("qkv", hidden, 3 * hidden, True) + linear("o", hidden, hidden, True) + mlp
    return [
        *_convolution("patches", shape, patch_bias),
        *(layer + _norms(kind, NORMS_BEFORE, hidden)) * tower.size("depth", most=MAX_LAYERS),
        *norm(kind, "projector_norm", hidden),
        *_projector(merged, merged, outputs),
    ]


def _qwen2(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, {"depth": 32, "patch_size": 14})
    hidden = tower.size("embed_dim", 1280)
    mlp = _mlp(hidden, hidden * tower.size("mlp_ratio", 4), True)
    return _qwen(tower, hidden, mlp, "layer", tower.size("hidden_size", 3584), patch_bias=False)


def _qwen2_5(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, {"depth": 32, "patch_size": 14})
    hidden = tower.size("hidden_size", 3584)
    mlp = _mlp(hidden, tower.size("intermediate_size", 3420), True, gated=True)
    return _qwen(tower, hidden, mlp, "rms", tower.size("out_hidden_size", 3584), patch_bias=False)


def _qwen3_5(model: Settings, text: int, taps: int = 0) -> list[Weight]:
    tower = model.section(VISION, {"depth": 27, "patch_size": 16})
    hidden, outputs = tower.size("hidden_size", 1152), tower.size("out_hidden_size", 3584)
    mlp = _mlp(hidden, tower.size("intermediate_size", 4304), True)
    merged = hidden * tower.size("spatial_merge_size", 2) ** 2
    return [
        *_qwen(tower, hidden, mlp, "layer", outputs, patch_bias=True),
        Weight("positions", (tower.size("num_position_embeddings", 2304), hidden)),
        *(norm("layer", "projector_norm", merged) + _projector(merged, merged, outputs)) * taps,
    ]


def _qwen3(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, {"deepstack_visual_indexes": (8, 16, 24)})
    return _qwen3_5(model, text, taps=len(tower.items("deepstack_visual_indexes")))


def _gemma4_images(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, _sizes(768, 3072, 16, patch_size=16))
    hidden, dim = tower.size("hidden_size"), tower.size("head_dim", 64)
    queries, keys = (dim * tower.size(key, 12) for key in ("num_attention_heads", "num_key_value_heads"))
    layer = linear("q", hidden, queries) + _linears("kv", hidden, keys) + linear("o", queries, hidden)
    layer += _mlp(hidden, tower.size("intermediate_size"), False, gated=True)
    layer += _norms("rms", ("q_norm", "k_norm"), dim) + _norms("rms", NORMS_BEFORE + NORMS_AFTER, hidden)
    return [
        *linear("patches", 3 * tower.size("patch_size") ** 2, hidden),
        Weight("positions", (2, tower.size("position_embedding_size", 10_240), hidden)),
        *layer * tower.size("num_hidden_layers", most=MAX_LAYERS),
        *linear("projector", hidden, text),
    ]


def _gemma4_audio(model: Settings, text: int) -> list[Weight]:
    tower = model.section(AUDIO, {"subsampling_conv_channels": (128, 32)})
    hidden, outputs = tower.size("hidden_size", 1024), tower.size("output_proj_dims", 1536)
    channels = Settings(
        dict(zip(("first", "second"), tower.items("subsampling_conv_channels"), strict=False)), {}
    )
    first, second = channels.size("first"), channels.size("second")
    layer = 2 * (_mlp(hidden, 4 * hidden, False) + _norms("rms", ("mlp_norm", "post_mlp_norm"), hidden))
    layer += _linears(("q", "k", "v", "o", "relative_k", "convolution.out"), hidden, hidden)
    layer += linear("convolution.in", hidden, 2 * hidden)
    layer += _norms(
        "rms",
        ("convolution.in_norm", "convolution.norm", "attention_norm", "post_attention_norm", "out_norm"),
        hidden,
    )
    layer += [
        Weight("convolution", (hidden, 1, tower.size("conv_kernel_size", 5))),
        Weight("query_scale", (hidden // tower.size("num_attention_heads", 8),)),
    ]
    return [
        *(
            Weight("subsample", shape)
            for shape in ((first, 1, 3, 3), (first,), (second, first, 3, 3), (second,))
        ),
        *linear("subsample.out", first // 4 * second, hidden),
        *layer * tower.size("num_hidden_layers", 12, most=MAX_LAYERS),
        *linear("out", hidden, outputs, True),
        *linear("projector", outputs, text),
    ]


def _gemma4_patches(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, {})
    patch = 3 * (tower.size("patch_size", 16) * tower.size("pooling_kernel_size", 3)) ** 2
    hidden = tower.size("mm_embed_dim", 3840)
    return [
        *norm("layer", "patch_norm", patch),
        *linear("patches", patch, hidden, True),
        *_norms("layer", ("first_norm", "position_norm"), hidden),
        Weight("positions", (tower.size("mm_posemb_size", 1120), 2, hidden)),
        *linear("projector", tower.size("output_proj_dims", 3840), text),
    ]


def _gemma4_samples(model: Settings, text: int) -> list[Weight]:
    return linear("projector", model.section(AUDIO, {}).size("audio_embed_dim", 640), text)


def _phi4_images(model: Settings, text: int) -> list[Weight]:
    tower = model.section(VISION, _sizes(1152, 4304, 27, image_size=448, patch_size=14))
    hidden = tower.size("hidden_size")
    return _siglip(tower, pools=True) + _projector(hidden, text, text) + 2 * [Weight("separator", (hidden,))]


def _phi4_audio(model: Settings, text: int) -> list[Weight]:
    tower = model.section(AUDIO, {})
    hidden, width = tower.size("hidden_size", 1024), tower.size("intermediate_size", 1536)
    gated, channels = tower.size("ext_pw_out_channel", 1024), tower.size("nemo_conv_channels", 1024)
    spread = hidden * tower.size("depthwise_multiplier", 1)
    halvings = tower.size("time_reduction", 8).bit_length() - 1
    layer = 2 * (linear("gate_up", hidden, 2 * width, True) + linear("down", width, hidden, True))
    layer += (
        _linears("qkvo", hidden, hidden, True)
        + 5 * norm("layer", "norm", hidden)
        + 2 * [Weight("gate.bias", (gated,))]
    )
    for shape in (
        (2 * gated, hidden, 1),
        (spread, 1, tower.size("kernel_size", 3)),
        (tower.size("depthwise_separable_out_channel", 1024), spread, 1),
        (gated, hidden, 1),
    ):
        layer += _convolution("convolution", shape)
    distances = tower.size("bias_max_distance", 1000) * (1 if tower.flag("bias_symmetric") else 2)
    return [
        *_convolution("subsample", (channels, 1, 3, 3)) * max(halvings, 1),
        *_convolution("subsample.mix", (channels, channels, 1, 1)) * (halvings - 1),
        *linear("subsample.out", channels * -(-tower.size("input_size", 80) // 2**halvings), hidden, True),
        Weight("relative_positions", (distances, tower.size("num_attention_heads", 16))),
        *layer * tower.size("num_blocks", 24, most=MAX_LAYERS),
        *2 * _projector(hidden * tower.size("downsample_rate", 1), text, text),
    ]


Tower = Callable[[Settings, int], list[Weight]]  # from the whole config and the text model's hidden_size


class Composite(NamedTuple):
    """A model_type that is a text family with towers."""

    text: str
    towers: dict[str, Tower]  # by their key in the config
    tied: bool = False  # by default
    optional: bool = False  # whether a tower that the config leaves out is absent, or has default sizes


COMPOSITES = {
    "gemma3": Composite("gemma3_text", {VISION: _gemma3}, tied=True),
    "gemma4": Composite(
        "gemma4_text", {VISION: _gemma4_images, AUDIO: _gemma4_audio}, tied=True, optional=True
    ),
    "gemma4_unified": Composite(
        "gemma4_unified_text", {VISION: _gemma4_patches, AUDIO: _gemma4_samples}, tied=True, optional=True
    ),
    "llama4": Composite("llama4_text", {VISION: _llama4}),
    "mistral3": Composite("mistral", {VISION: _mistral3}, tied=True),
    "phi4_multimodal": Composite("phi4_multimodal", {VISION: _phi4_images, AUDIO: _phi4_audio}),
    "qwen2_vl": Composite("qwen2_vl_text", {VISION: _qwen2}),
    "qwen2_5_vl": Composite("qwen2_5_vl_text", {VISION: _qwen2_5}),
    "qwen3_vl": Composite("qwen3_vl_text", {VISION: _qwen3}),
    "qwen3_vl_moe": Composite("qwen3_vl_moe_text", {VISION: _qwen3}),
    "qwen3_5": Composite("qwen3_5_text", {VISION: _qwen3_5}),
    "qwen3_5_moe": Composite("qwen3_5_moe_text", {VISION: _qwen3_5}),
}

"""Which of a model's layers have experts, a window or linear attention."""

import functools
from dataclasses import replace

from stepwatch.model.architecture import blocks
from stepwatch.model.architecture.family import Family
from stepwatch.model.architecture.settings import MAX_LAYERS, Settings
from stepwatch.model.architecture.shapes import Layer

WINDOWED = ("sliding_attention", "chunked_attention")


def layers(family: Family, settings: Settings) -> tuple[Layer, ...]:
    count, heads = settings.size("num_hidden_layers", most=MAX_LAYERS), blocks.read_heads(family, settings)

    @functools.cache
    def layer(sparse: bool, window: int | None, recurrent: bool, bare_qk_norm: bool) -> Layer:
        if recurrent:
            weights, state = blocks.delta_rule(family, settings)
        else:
            weights, state = blocks.attention(family, settings, heads), 0
        weights += blocks.norms(family, settings, family.layer_norms)
        return replace(
            (blocks.expert_layer if sparse else blocks.dense_layer)(family, settings, weights),
            sliding_window=window,
            bare_norms=("q", "k") if bare_qk_norm else (),
            recurrent_state=state,
        )

    has_bare_norm = settings.flag(family.bare_qk_norm)
    return tuple(
        map(
            layer,
            _have_experts(family, settings, count),
            windows(family, settings, count),
            _are_recurrent(family, settings, count),
            _rotate(settings, count) if has_bare_norm else [False] * count,
        )
    )


def _listed(settings: Settings, key: str, count: int) -> list[object]:
    """One item a layer, or none."""
    items = settings.items(key)
    return items[:count] if len(items) >= count else []


def _have_experts(family: Family, settings: Settings, count: int) -> list[bool]:
    if not family.experts or settings.get("num_experts") == 0:
        return [False] * count
    if kinds := _listed(settings, "mlp_layer_types", count):
        return [kind == "sparse" for kind in kinds]
    if settings.get("moe_layers") is not None:
        sparse = settings.items("moe_layers")
        return [index in sparse for index in range(count)]
    first, every = settings.size("first_k_dense_replace", 0, least=0), settings.size("decoder_sparse_step", 1)
    dense = {index for index in settings.items("mlp_only_layers") if isinstance(index, int)}
    return [index >= first and (index + 1) % every == 0 and index not in dense for index in range(count)]


def _are_recurrent(family: Family, settings: Settings, count: int) -> list[bool]:
    if not family.linear_attention:
        return [False] * count
    if kinds := _listed(settings, "layer_types", count):
        return [kind == "linear_attention" for kind in kinds]
    period = settings.size("full_attention_interval", 4)
    return [(index + 1) % period > 0 for index in range(count)]


def _rotate(settings: Settings, count: int) -> list[bool]:
    # Despite its name, the list holds 1 for a layer that has rotary positions.
    listed, period = _listed(settings, "no_rope_layers", count), settings.size("no_rope_layer_interval", 4)
    return [bool(each) for each in listed] or [(index + 1) % period > 0 for index in range(count)]


def windows(family: Family, settings: Settings, count: int) -> list[int | None]:
    if family.windows is None or settings.get("use_sliding_window") is False:
        return [None] * count
    window = settings.size("sliding_window", 0, least=0) or None
    if kinds := _listed(settings, "layer_types", count):
        return [window if kind in WINDOWED else None for kind in kinds]
    if family.windows == "rotary":
        return [window if rotates else None for rotates in _rotate(settings, count)]
    boundary = settings.size("max_window_layers", 28, least=0)
    period = settings.get("sliding_window_pattern")
    # EXAONE spells its pattern out, as in LLLG.
    period = (
        len(period)
        if isinstance(period, str) and period.isalpha()
        else settings.size("sliding_window_pattern", 1)
    )
    sliding = {
        "all": range(count),
        "listed": (),
        "pattern": {index for index in range(count) if (index + 1) % period},
        "after_full": {index for index in range(count) if index % period},
        "upper": range(boundary, count),
        "lower_even": range(0, boundary, 2),
    }[family.windows]
    return [window if index in sliding else None for index in range(count)]

"""From a Hugging Face config to an Architecture."""

from collections.abc import Mapping
from dataclasses import replace

from stepwatch.model.architecture import blocks
from stepwatch.model.architecture.families import FAMILIES, KIN_BY_KEY, Family
from stepwatch.model.architecture.settings import MAX_LAYERS, MAX_SIZE, ArchitectureError, Settings
from stepwatch.model.architecture.shapes import Architecture, Layer, Weight
from stepwatch.model.choices import shown

SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
LANGUAGE_HEADS = ("ForCausalLM", "ForMaskedLM", "LMHeadModel", "ForConditionalGeneration")


def describe_architecture(config: Mapping[str, object]) -> Architecture:
    """Raises ArchitectureError, and nothing else, whatever the mapping holds."""
    outer = Settings(config, {})
    nested = [config.get(key) for key in ("text_config", "llm_config", "language_config")]
    text = next((section for section in nested if isinstance(section, Mapping)), config)
    stated = Settings(text, {})
    if outer.flag("is_encoder_decoder"):
        raise ArchitectureError("encoder-decoder models are not known; give the job `parameters` instead")
    model_type = stated.word("model_type") or outer.word("model_type") or ""
    warnings: list[str] = []
    family = _family(model_type, stated, warnings)
    settings = Settings(text, family.defaults)
    mlp_keys = ("intermediate_size", "moe_intermediate_size", "mlp_ratio")
    settings.require(*SIZES, *(() if any(settings.get(key) for key in mlp_keys) else mlp_keys[:1]))
    warnings += [
        f"the model's config has no {key}, so {family.name}'s default of {settings.size(key)} is used"
        for key in (*SIZES, "num_key_value_heads")
        if stated.get(key) is None and settings.get(key) is not None
    ]
    heads, hidden = blocks.read_heads(family, settings), settings.size("hidden_size")
    tied = (settings if outer.get("tie_word_embeddings") is None else outer).flag("tie_word_embeddings")
    vision = _vision(config, hidden, warnings)
    return Architecture(
        family=family,
        model_type=model_type,
        embeddings=tuple(blocks.embeddings(family, settings)),
        layers=_layers(family, settings, heads),
        head=tuple(blocks.head(family, settings, tied)),
        vision=tuple(vision),
        tied_head=tied,
        vocab_size=settings.size("vocab_size"),
        hidden_size=hidden,
        attention_heads=heads.queries,
        key_value_heads=heads.keys,
        head_dim=heads.dim,
        value_head_dim=heads.value_dim,
        activation=settings.word("hidden_activation") or "silu",
        embedding_dropout=settings.number("embd_pdrop", 1),
        attention_dropout=settings.number("attention_dropout", 1),
        residual_dropout=settings.number("resid_pdrop", 1),
        attention_softcap=settings.number("attn_logit_softcapping", MAX_SIZE) or None,
        logit_softcap=settings.number("final_logit_softcapping", MAX_SIZE) or None,
        parallel_residual=settings.flag("use_parallel_residual"),
        dtype=outer.word("dtype") or settings.word("dtype"),
        warnings=(*warnings, *_uncounted(outer)),
        library=outer.word("library"),
    )


def _family(model_type: str, stated: Settings, warnings: list[str]) -> Family:
    if known := FAMILIES.get(model_type) or FAMILIES.get(f"{model_type}_text"):
        return known
    kin = FAMILIES[next((name for key, name in KIN_BY_KEY if stated.get(key)), "llama")]
    warnings.append(
        f"model_type {shown(model_type)} is not known, so it is counted as its nearest kin, {kin.name}"
    )
    # A relative's sizes say nothing of this model's.
    defaults = {key: kin.defaults[key] for key in kin.defaults.keys() - {"num_key_value_heads", "head_dim"}}
    return replace(kin, defaults=defaults)


def _layers(family: Family, settings: Settings, heads: blocks.Heads) -> tuple[Layer, ...]:
    count, hidden = settings.size("num_hidden_layers", most=MAX_LAYERS), settings.size("hidden_size")
    common = blocks.attention(family, settings, heads)
    common += [weight for name in family.layer_norms for weight in blocks.norm(family.norm, name, hidden)]
    kinds = list(zip(_have_experts(family, settings, count), _windows(family, settings, count), strict=True))
    distinct = {
        (sparse, window): replace(
            (blocks.expert_layer if sparse else blocks.dense_layer)(family, settings, common),
            sliding_window=window,
        )
        for sparse, window in dict.fromkeys(kinds)
    }
    return tuple(distinct[kind] for kind in kinds)


def _have_experts(family: Family, settings: Settings, count: int) -> list[bool]:
    if not family.experts or settings.get("num_experts") == 0:
        return [False] * count
    first, every = settings.size("first_k_dense_replace", 0, least=0), settings.size("decoder_sparse_step", 1)
    dense = {index for index in settings.items("mlp_only_layers") if isinstance(index, int)}
    return [index >= first and (index + 1) % every == 0 and index not in dense for index in range(count)]


def _windows(family: Family, settings: Settings, count: int) -> list[int | None]:
    if family.windows is None or settings.get("use_sliding_window") is False:
        return [None] * count
    window = settings.size("sliding_window", 0, least=0) or None
    if len(types := settings.items("layer_types")) >= count:
        return [window if kind == "sliding_attention" else None for kind in types[:count]]
    boundary, period = (
        settings.size("max_window_layers", 28, least=0),
        settings.size("sliding_window_pattern", 1),
    )
    sliding = {
        "all": range(count),
        "pattern": {index for index in range(count) if (index + 1) % period},
        "upper": range(boundary, count),
        "lower_even": range(0, boundary, 2),
    }[family.windows]
    return [window if index in sliding else None for index in range(count)]


def _vision(config: Mapping[str, object], text_hidden: int, warnings: list[str]) -> list[Weight]:
    vision = config.get("vision_config")
    if not isinstance(vision, Mapping):
        return []
    if config.get("model_type") == "gemma3":
        defaults = {"image_size": 224, "patch_size": 16, "vision_use_head": True}
        return blocks.siglip_encoder(Settings(vision, defaults), text_hidden)
    warnings.append("only the text model is counted, not the encoder in vision_config")
    return []


def _uncounted(settings: Settings) -> list[str]:
    warnings = [
        f"{shown(name)} is counted with a language-model head in place of its own"
        for name in settings.items("architectures")[:1]
        if isinstance(name, str) and not name.endswith(LANGUAGE_HEADS)
    ]
    if settings.get("quantization_config"):
        warnings.append("quantization_config is ignored: weights are counted at the job's precision")
    if settings.get("add_cross_attention"):
        warnings.append("add_cross_attention is ignored: its weights are not counted")
    return warnings

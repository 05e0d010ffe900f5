"""From a Hugging Face config to an Architecture."""

import re
from collections.abc import Mapping
from dataclasses import replace

from stepwatch.model.architecture import blocks, gemma4, stack
from stepwatch.model.architecture.families import FAMILIES, KIN_BY_KEY
from stepwatch.model.architecture.family import Family
from stepwatch.model.architecture.heads import class_named_in
from stepwatch.model.architecture.settings import MAX_SIZE, ArchitectureError, Settings
from stepwatch.model.architecture.shapes import Architecture, Weight
from stepwatch.model.architecture.towers import COMPOSITES
from stepwatch.model.choices import shown

SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_TOWER_KEY = re.compile(r"vision|visual|image|video|audio|speech|sound|vit_|vq_")
# A relative's sizes say nothing of an unknown model's.
_OWN_SIZES = ("num_key_value_heads", "head_dim", "moe_intermediate_size", "first_k_dense_replace")


def describe_architecture(config: Mapping[str, object]) -> Architecture:
    """Raises ArchitectureError, and nothing else, whatever the mapping holds."""
    outer = Settings(config, {})
    text = next((each for each in map(config.get, _TEXT_SECTIONS) if isinstance(each, Mapping)), config)
    model_type, stated = outer.word("model_type") or "", Settings(text, {})
    text_type = stated.word("model_type") or model_type
    if composite := COMPOSITES.get(model_type):
        text_type = composite.text if text_type == model_type else text_type
    family = FAMILIES.get(text_type)
    if family and (composite or text is config):
        return _describe(family, config, text)
    guess = f"model_type {shown(text_type if composite else model_type)} is not known"
    kin = family or _nearest_kin(stated)
    try:
        if outer.flag("is_encoder_decoder"):
            raise ArchitectureError("an encoder-decoder model needs its model_type")
        model = _describe(kin, config, text)
    except ArchitectureError:
        if not model_type:
            raise
        # It is not an incomplete transformer, but another kind of model.
        model = Architecture(kin, model_type, dtype=outer.word("dtype"), quantization=_quantization(outer))
    else:
        kinship = f"its layers are taken for those of its nearest kin, {kin.name}, and may save other tensors"
        model = replace(model, warnings=(*[f"{guess}: {kinship}"] * (not family), *model.warnings))
    return replace(model, family=replace(model.family, name=model_type or "unnamed"), guess=guess)


def _nearest_kin(stated: Settings) -> Family:
    kin = FAMILIES[next((name for key, name in KIN_BY_KEY if stated.get(key)), "llama")]
    defaults = {key: value for key, value in kin.defaults.items() if key not in _OWN_SIZES}
    plain_kinds = ("full_attention", *stack.WINDOWED)
    listed = stated.get("layer_types")
    is_hybrid = isinstance(listed, list) and any(kind not in plain_kinds for kind in listed)
    unmodelled = "some of its layer_types are not known" if is_hybrid else None
    return replace(kin, defaults=defaults, windows=kin.windows or "listed", unmodelled=unmodelled)


def _describe(family: Family, config: Mapping[str, object], text: Mapping[str, object]) -> Architecture:
    outer = Settings(config, {})
    own_names = {} if outer.word("library") else family.keys  # another library's code ignores no key
    stated, settings = Settings(text, {}, own_names), Settings(text, family.defaults, own_names)
    family = replace(family, qk_norm=settings.flag(family.qk_norm))
    mlp_keys = ("intermediate_size", "moe_intermediate_size", "mlp_ratio")
    settings.require(*SIZES, *(() if any(settings.get(key) for key in mlp_keys) else mlp_keys[:1]))
    warnings = [
        f"the model's config has no {key}, so {family.name}'s default of {settings.size(key)} is used"
        for key in (*SIZES, "num_key_value_heads")
        if stated.get(key) is None and settings.get(key) is not None
    ]
    heads, hidden = blocks.read_heads(family, settings), settings.size("hidden_size")
    tied, embeddings = _is_tied(outer, settings), blocks.embeddings(family, settings)
    if family.layers_differ:
        layers = gemma4.layers(family, settings)
        embeddings += gemma4.own_inputs(settings)
    else:
        layers = stack.layers(family, settings)
    unmodelled = family.unmodelled
    if any(layer.recurrent_state for layer in layers):
        unmodelled = "linear attention is not modelled, as what it saves depends on the kernels installed"
    towers = _towers(config, hidden, warnings)
    switch = next((key for key in family.uncounted if settings.get(key)), None)
    return Architecture(
        family=family,
        model_type=outer.word("model_type") or "",
        embeddings=tuple(embeddings),
        layers=layers,
        head=tuple(blocks.head(family, settings, tied)),
        vision=tuple(towers),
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
        warnings=tuple(warnings),
        class_name=class_named_in(config),
        library=outer.word("library"),
        unmodelled=f"{switch} is not modelled" if switch else unmodelled,
        quantization=_quantization(outer),
        guess=f"the weights that {switch} changes are not known" if switch else _unknown_tower(config),
    )


def _is_tied(outer: Settings, text: Settings) -> bool:
    key, model_type = "tie_word_embeddings", outer.word("model_type") or ""
    composite = COMPOSITES.get(model_type)
    if composite is None:
        return (text if outer.get(key) is None else outer).flag(key)
    if model_type == "llama4" or _is_text_alone(outer):  # the text model then has its own head
        return text.flag(key)
    if model_type in ("qwen2_vl", "qwen2_5_vl") and text.flag(key):
        return True
    return composite.tied if outer.get(key) is None else outer.flag(key)


def _is_text_alone(outer: Settings) -> bool:
    """Whether the file names a class that builds only its text_config."""
    has_both = outer.word("model_type") in ("llama4", "qwen3_5", "qwen3_5_moe")
    return has_both and any(str(name).endswith("ForCausalLM") for name in outer.items("architectures")[:1])


def _tower_keys(config: Mapping[str, object]) -> list[str]:
    return [
        key
        for key, value in config.items()
        if isinstance(value, Mapping) and value and _TOWER_KEY.search(key)
    ]


def _unknown_tower(config: Mapping[str, object]) -> str | None:
    """Such as one that a model's own code adds to a known family."""
    composite = COMPOSITES.get(Settings(config, {}).word("model_type") or "")
    unknown = [key for key in _tower_keys(config) if not composite or key not in composite.towers]
    return f"the encoder in {shown(unknown[0])} is not known" if unknown else None


def _towers(config: Mapping[str, object], text_hidden: int, warnings: list[str]) -> list[Weight]:
    outer = Settings(config, {})
    composite = COMPOSITES.get(outer.word("model_type") or "")
    counted = {}
    if composite and not _is_text_alone(outer):
        counted = {
            key: tower
            for key, tower in composite.towers.items()
            if config.get(key) is not None or not composite.optional
        }
    warnings += [
        f"only the text model is counted, not the encoder in {shown(key)}"
        for key in _tower_keys(config)[:3]
        if key not in counted
    ]
    return [weight for tower in counted.values() for weight in tower(outer, text_hidden)]


def _quantization(outer: Settings) -> str | None:
    if not isinstance(outer.get("quantization_config"), Mapping):
        return None
    packing = outer.section("quantization_config", {"bnb_4bit_quant_type": "fp4"})
    if packing.get("load_in_4bit"):
        return packing.word("bnb_4bit_quant_type")
    return "int8" if packing.get("load_in_8bit") else packing.word("quant_method") or "unnamed"

"""Model families as data. A new one is an entry that says how it differs from its nearest kin.

`make families` holds each entry to the model that transformers builds.
"""

from dataclasses import fields, replace
from typing import Any

from stepwatch.model.architecture.family import NORMS_AFTER, NORMS_BEFORE, Family

FAMILIES: dict[str, Family] = {}
_TRAITS = {each.name for each in fields(Family)}


def _declare(name: str, like: Family, **differences: Any) -> Family:
    """A difference is a field of Family, or else the default of a config key."""
    traits = {key: value for key, value in differences.items() if key in _TRAITS}
    defaults = {key: value for key, value in differences.items() if key not in _TRAITS}
    traits["keys"] = {**like.keys, **traits.get("keys", {})}
    FAMILIES[name] = replace(like, name=name, defaults={**like.defaults, **defaults}, **traits)
    return FAMILIES[name]


def _biases(switch: bool | str) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "output_bias", "mlp_bias"), switch)


def _sliding(window: int, every: int) -> dict[str, Any]:
    """Every layer has the window, but for the last of each `every`."""
    return {"windows": "pattern", "sliding_window": window, "sliding_window_pattern": every}


_PLAIN = Family("")
_UNBIASED = Family("", **_biases(False))
_CLASSIC = Family("", norm="layer", gated_mlp=False, **_biases(True))
_DROPOUT: dict[str, Any] = dict.fromkeys(("embd_pdrop", "attention_dropout", "resid_pdrop"), 0.1)
_UNADAPTED: dict[str, Any] = {"adapted_experts": False, "adapted_router": False}
_NO_HEAD_DIM = {"head_dim": ()}

# Llama and its kin
_LLAMA = _declare("llama", _PLAIN, mlp_bias="mlp_bias")
_declare("arcee", _LLAMA, gated_mlp=False, hidden_act="relu2")
_declare(
    "cwm",
    _UNBIASED,
    mlp_bias="mlp_bias",
    windows="after_full",
    sliding_window=8192,
    sliding_window_pattern=4,
    num_key_value_heads=8,
    head_dim=128,
)
_declare(
    "ernie4_5", _PLAIN, **_biases("use_bias"), tie_word_embeddings=True, num_key_value_heads=2, head_dim=128
)
_declare("exaone", _LLAMA, num_key_value_heads=8)
_declare("granite", _LLAMA)
_declare(
    "internlm3",
    _LLAMA,
    num_key_value_heads=2,
    head_dim=128,
    keys={"attention_bias": ("qkv_bias", "attention_bias"), "mlp_bias": ("bias", "mlp_bias")},
)
_declare("iquestcoder", _LLAMA, num_key_value_heads=8, head_dim=128)
_declare(
    "seed_oss",
    _LLAMA,
    output_bias="attention_out_bias",
    attention_bias=True,
    attention_dropout=0.1,
    resid_pdrop=0.1,
    num_key_value_heads=8,
    head_dim=128,
)
_declare(
    "smollm3",
    _LLAMA,
    windows="listed",
    use_sliding_window=False,
    tie_word_embeddings=True,
    num_key_value_heads=4,
)
_declare("hunyuan_v1_dense", _PLAIN, qk_norm=True)
_declare("granitemoe", _PLAIN, **_UNADAPTED, experts=True, num_experts_per_tok=2)
_declare(
    "minimax_m2",
    _UNBIASED,
    qk_norm=True,
    qk_norm_spans_heads=True,
    concatenates_queries=True,
    experts=True,
    num_key_value_heads=8,
    head_dim=128,
)
_declare(
    "exaone4",
    _UNBIASED,
    layer_norms=NORMS_AFTER,
    qk_norm=True,
    **_sliding(4096, every=4),
    num_key_value_heads=32,
)
_declare(
    "llama4_text",
    _PLAIN,
    every_expert=True,
    moe_intermediate_size=8192,
    bare_qk_norm="use_qk_norm",
    softmax_in_fp32=False,
    experts=True,
    adapted_experts=False,
    shared_expert="plain",
    windows="rotary",
    keys={
        "intermediate_size": ("intermediate_size_mlp",),
        "moe_intermediate_size": ("intermediate_size",),
        "decoder_sparse_step": ("interleave_moe_layer_step",),
        "sliding_window": ("attention_chunk_size",),
        "n_shared_experts": (),
    },
    use_qk_norm=True,
    n_shared_experts=1,
    num_experts_per_tok=1,
    sliding_window=8192,
    num_key_value_heads=8,
    head_dim=128,
)
_declare(
    "gpt_oss",
    _PLAIN,
    clamped_gate=True,
    norm_scales_in_fp32=True,
    softmax_in_fp32=False,
    has_sdpa=False,
    attention_sinks=True,
    experts=True,
    expert_bias=True,
    **_UNADAPTED,
    attention_bias=True,
    **_sliding(128, every=2),
    num_experts_per_tok=4,
    num_key_value_heads=8,
    head_dim=64,
)

_MISTRAL = _declare("mistral", _UNBIASED, windows="all", sliding_window=4096, num_key_value_heads=8)
_declare("ministral", _MISTRAL)
_declare("ministral3", _MISTRAL, sliding_window=None, head_dim=128)
_declare("mixtral", _MISTRAL, experts=True, sliding_window=None, num_experts_per_tok=2)

_QWEN2 = _declare(
    "qwen2",
    _UNBIASED,
    qkv_bias=True,
    windows="upper",
    use_sliding_window=False,
    sliding_window=4096,
    num_key_value_heads=32,
)
_declare(
    "qwen2_moe",
    _QWEN2,
    qkv_bias="has_qkv_bias",
    experts=True,
    shared_expert="gated",
    windows="lower_even",
    keys={"has_qkv_bias": ("qkv_bias",)},
    has_qkv_bias=True,
    moe_intermediate_size=1408,
    num_key_value_heads=16,
)
_QWEN2_VL = _declare("qwen2_vl_text", _QWEN2, keys=_NO_HEAD_DIM, num_key_value_heads=8)
_declare("qwen2_5_vl_text", _QWEN2_VL)
_QWEN3 = _declare(
    "qwen3", _QWEN2, qk_norm=True, qkv_bias="attention_bias", output_bias="attention_bias", head_dim=128
)
_QWEN3_MOE = _declare(
    "qwen3_moe",
    _QWEN3,
    experts=True,
    windows="all",
    moe_intermediate_size=768,
    num_key_value_heads=4,
    head_dim=None,
)
_declare("qwen3_vl_text", _QWEN3, windows=None)
_declare(
    "qwen3_vl_moe_text",
    _QWEN3_MOE,
    **_UNADAPTED,
    windows=None,
    moe_intermediate_size=1408,
    num_key_value_heads=16,
)
_declare(
    "mellum",
    _QWEN3_MOE,
    windows="listed",
    keys={"use_sliding_window": ()},
    use_sliding_window=True,
    sliding_window=1024,
    moe_intermediate_size=896,
    head_dim=128,
)
_QWEN3_5 = _declare(
    "qwen3_5_text",
    _PLAIN,
    norm_scales_in_fp32=True,
    qk_norm=True,
    gated_attention=True,
    linear_attention="split",
    num_key_value_heads=4,
    head_dim=256,
)
_QWEN3_5_MOE = _declare(
    "qwen3_5_moe_text",
    _QWEN3_5,
    **_UNADAPTED,
    experts=True,
    shared_expert="gated",
    moe_intermediate_size=512,
    num_key_value_heads=2,
)
_declare("qwen3_next", _QWEN3_5_MOE, adapted_experts=True, adapted_router=True, linear_attention="fused")

_GEMMA = _declare(
    "gemma",
    _PLAIN,
    norm_scales_in_fp32=True,
    tie_word_embeddings=True,
    hidden_act="gelu_pytorch_tanh",
    num_key_value_heads=16,
    head_dim=256,
)
_GEMMA2 = _declare(
    "gemma2",
    _GEMMA,
    layer_norms=NORMS_BEFORE + NORMS_AFTER,
    **_sliding(4096, every=2),
    attn_logit_softcapping=50.0,
    final_logit_softcapping=30.0,
    num_key_value_heads=4,
)
_declare("vaultgemma", _GEMMA2, layer_norms=NORMS_BEFORE)
_GEMMA3 = _declare(
    "gemma3_text",
    _GEMMA2,
    qk_norm=True,
    sliding_window_pattern=6,
    attn_logit_softcapping=None,
    final_logit_softcapping=None,
    vocab_size=262_208,
    num_attention_heads=8,
)
_GEMMA4 = _declare(
    "gemma4_text",
    _GEMMA3,
    layers_differ=True,
    adapted_experts=False,
    keys={"num_experts_per_tok": ("top_k_experts",)},
    sliding_window=512,
    vocab_size=262_144,
    hidden_size_per_layer_input=256,
    vocab_size_per_layer_input=262_144,
)
_declare(
    "gemma4_unified_text",
    _GEMMA4,
    keys={"hidden_size_per_layer_input": (), "enable_moe_block": ()},
    sliding_window=1024,
    hidden_size_per_layer_input=0,
)

_PHI3 = _declare(
    "phi3", _UNBIASED, concatenates_queries=True, fused_qkv=True, fused_gate_up=True, windows="all"
)
_declare("phi4_multimodal", _PHI3, num_key_value_heads=8)
_declare(
    "phi",
    _CLASSIC,
    layer_norms=NORMS_BEFORE[:1],
    concatenates_queries=True,
    head_bias=True,
    uncounted=("qk_layernorm",),
    keys={"use_parallel_residual": ()},
    use_parallel_residual=True,
    hidden_act="gelu_new",
)
_declare(
    "phimoe",
    _PLAIN,
    adapted_experts=False,
    norm="layer",
    head_bias="lm_head_bias",
    experts=True,
    windows="all",
    unmodelled="Phi's sparse mixer is not modelled",
    num_experts_per_tok=2,
    num_key_value_heads=8,
)

_declare("olmo", _PLAIN, norm="bare")
_OLMO2 = _declare(
    "olmo2", _PLAIN, layer_norms=NORMS_AFTER, norm_scales_in_fp32=True, qk_norm=True, qk_norm_spans_heads=True
)
_declare("olmo3", _OLMO2, **_sliding(4096, every=4))
_declare("flex_olmo", _OLMO2, experts=True)
_declare(
    "olmoe",
    _PLAIN,
    qk_norm=True,
    qk_norm_spans_heads=True,
    experts=True,
)

_GLM = _declare(
    "glm",
    _PLAIN,
    concatenates_queries=True,
    fused_gate_up=True,
    output_bias=False,
    attention_bias=True,
    num_key_value_heads=2,
    head_dim=128,
)
_declare("glm4", _GLM, layer_norms=NORMS_BEFORE + NORMS_AFTER)
_GLM4_MOE = _declare(
    "glm4_moe",
    _PLAIN,
    routes_in_fp32=True,
    qk_norm="use_qk_norm",
    concatenates_queries=True,
    output_bias=False,
    experts=True,
    shared_expert="plain",
    first_k_dense_replace=1,
    n_shared_experts=1,
    moe_intermediate_size=1408,
    num_key_value_heads=8,
)
_declare(
    "solar_open",
    _GLM4_MOE,
    qk_norm=False,
    concatenates_queries=False,
    first_k_dense_replace=0,
    moe_intermediate_size=1280,
    head_dim=128,
)

_COHERE = _declare(
    "cohere",
    _PLAIN,
    norm="centred",
    layer_norms=NORMS_BEFORE[:1],
    qk_norm="use_qk_norm",
    qk_norm_spans_heads=True,
    keys={"use_parallel_residual": ()},
    use_parallel_residual=True,
    tie_word_embeddings=True,
)
_declare("cohere2", _COHERE, qk_norm=False, **_sliding(4096, every=4))

# Latent attention
_DEEPSEEK = _declare(
    "deepseek_v3",
    _PLAIN,
    routes_in_fp32=True,
    latent_attention=True,
    concatenates_queries=True,
    experts=True,
    shared_expert="plain",
    q_lora_rank=1536,
    first_k_dense_replace=3,
    n_shared_experts=1,
    moe_intermediate_size=2048,
)
_declare(
    "deepseek_v2",
    _DEEPSEEK,
    mlp_bias="mlp_bias",
    first_k_dense_replace=0,
    n_shared_experts=2,
    moe_intermediate_size=1407,
)
_declare(
    "glm4_moe_lite",
    _DEEPSEEK,
    keys={"first_k_dense_replace": (), "qk_rope_head_dim": ("head_dim", "qk_rope_head_dim")},
    q_lora_rank=768,
    first_k_dense_replace=1,
    moe_intermediate_size=1536,
)
_declare("mistral4", _DEEPSEEK, routes_in_fp32=False, **_UNADAPTED, q_lora_rank=1024, first_k_dense_replace=0)
_declare(
    "sarvam_mla",
    _DEEPSEEK,
    keys={"n_shared_experts": ("num_shared_experts", "n_shared_experts")},
    q_lora_rank=None,
    first_k_dense_replace=1,
)

# Layer norms, and an MLP with no gate
_GPT2 = _declare(
    "gpt2",
    _CLASSIC,
    keys=_NO_HEAD_DIM,
    softmax_in_fp32=False,
    fused_qkv=True,
    learned_positions=True,
    **_DROPOUT,
    tie_word_embeddings=True,
    hidden_act="gelu_new",
    mlp_ratio=4,
)
_declare(
    "gpt_neox",
    _CLASSIC,
    keys=_NO_HEAD_DIM,
    concatenates_queries=True,
    fused_qkv=True,
    qkv_bias="attention_bias",
    output_bias="attention_bias",
    attention_bias=True,
    hidden_act="gelu",
    use_parallel_residual=True,
)
_declare(
    "starcoder2",
    _CLASSIC,
    **_biases("use_bias"),
    windows="all",
    use_bias=True,
    tie_word_embeddings=True,
    hidden_act="gelu_pytorch_tanh",
    num_key_value_heads=2,
)
_declare(
    "stablelm",
    _UNBIASED,
    norm="layer",
    concatenates_queries=True,
    qkv_bias="use_qkv_bias",
    uncounted=("qk_layernorm", "use_parallel_residual"),
    keys=_NO_HEAD_DIM,
    num_key_value_heads=32,
)
_BERT = _declare(
    "bert",
    _CLASSIC,
    softmax_in_fp32=False,
    post_norm=True,
    learned_positions=True,
    masked_lm=True,
    keys=_NO_HEAD_DIM,
    **_DROPOUT,
    tie_word_embeddings=True,
    hidden_act="gelu",
    type_vocab_size=2,
)
for _name in ("camembert", "data2vec-text", "roberta", "xlm-roberta"):
    _declare(_name, _BERT)
_declare("ernie", _BERT, uncounted=("add_cross_attention", "use_task_id"))
_PRE_NORM_BERT = _declare(
    "megatron-bert", _BERT, unmodelled="an encoder whose norms come first is not modelled"
)
_declare("xlm-roberta-xl", _PRE_NORM_BERT, type_vocab_size=1)
_declare("gpt-sw3", _GPT2)
_declare(
    "gptj",
    _UNBIASED,
    norm="layer",
    layer_norms=NORMS_BEFORE[:1],
    gated_mlp=False,
    mlp_bias=True,
    head_bias=True,
    unmodelled="GPT-J's attention is not modelled",
    keys=_NO_HEAD_DIM,
    mlp_ratio=4,
)

# For an unknown model_type: the first key that its config has decides the nearest kin.
KIN_BY_KEY = (
    ("kv_lora_rank", "deepseek_v3"),
    ("shared_expert_intermediate_size", "qwen2_moe"),
    ("n_shared_experts", "glm4_moe"),
    ("moe_intermediate_size", "qwen3_moe"),
    ("num_experts", "mixtral"),
    ("type_vocab_size", "bert"),
    ("n_embd", "gpt2"),
    ("use_parallel_residual", "gpt_neox"),
    ("rotary_pct", "gpt_neox"),
    ("query_pre_attn_scalar", "gemma2"),
)

"""A recipe for TRL's command line or its scripts, with the defaults of TRL 1.20."""

import re
from pathlib import Path

from stepwatch.jobspec.job_keys import RANKS
from stepwatch.jobspec.recipes import hf_trainer as hf
from stepwatch.jobspec.recipes.recipe import Recipe, is_off, word
from stepwatch.parsing.values import boolean

# A recipe does not name its trainer, which is a word of the command. These keys belong to one kind alone.
_OTHER_TRAINERS = {
    "generating during training (GRPO, RLOO, PPO) is not modelled": """num_generations reward_funcs use_vllm
        reward_weights reward_model_name_or_path reward_model_path num_ppo_epochs steps_per_generation
        generation_batch_size temperature vllm_mode num_iterations max_new_tokens""",
    "KTO is not modelled": "desirable_weight undesirable_weight",
    "CPO and SimPO are not modelled": "cpo_alpha simpo_gamma",
    "a reward model is not modelled": "center_rewards_coefficient",
    "a second model is not modelled": "teacher_model_name_or_path lmbda",
}
_SFT_KEYS = """packing packing_strategy dataset_text_field completion_only_loss assistant_only_loss
    max_seq_length eval_packing dataset_kwargs"""
_DPO_KEYS = "beta max_prompt_length precompute_ref_log_probs label_smoothing f_divergence_type rpo_alpha"
_SFT_LOSSES = ("nll", "chunked_nll", "dft")
_OTHER_LOSSES = ("grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "kto", "apo_zero_unpaired", "simpo")
_OTHER_NAMES = "grpo gspo rloo ppo kto orpo cpo simpo bco gkd reward rm prm"
# TRL dropped these names before it stopped storing the logits.
_OLDER_KEYS = ("max_seq_length", "torch_dtype", "max_prompt_length", "evaluation_strategy")
_PEFT_KEYS = "lora_* use_dora use_rslora"
_EFFECTS = {hf.KERNELS: "use_liger_loss", hf.EITHER_WAY: "sync_ref_model max_completion_length"}
_HARMLESS = f"""
    {_SFT_KEYS} {_DPO_KEYS} dataset_* datasets test_split_size shuffle_dataset ignore_bias_buffers env
    tokenizer_name_or_path chat_template_path eos_token pad_token system_prompt truncation_mode padding_free
    router_aux_loss_coef disable_dropout loss_weights ld_alpha f_alpha_divergence_coef use_weighting
    discopop_tau ref_model_mixup_alpha ref_model_sync_steps precompute_ref_batch_size lora_task_type
    bnb_4bit_quant_type bnb_4bit_quant_storage vllm_* top_p top_k min_p epsilon* scale_rewards log_completions
    mask_truncated_completions main_process_* machine_rank num_machines master_addr master_port node_rank
    model_init_kwargs.revision model_init_kwargs.trust_remote_code model_init_kwargs.use_cache
"""


def read(recipe: Recipe) -> None:
    older = next((key for key in _OLDER_KEYS if key in recipe.left), None)
    is_oldest = "max_seq_length" in recipe.left  # from when checkpointing was off unless asked for
    recipe.section(recipe.pop("model_init_kwargs"))
    _read_objective(recipe)
    _read_length(recipe)
    hf.read_batch(recipe)
    hf.read_optimizer(recipe, "optim")
    _read_types(recipe)
    if recipe.is_on("use_peft"):
        recipe.take("lora_rank", recipe.pop("lora_r"), 16)
        hf.read_peft_targets(recipe)
        recipe.take("lora_dropout", recipe.pop("lora_dropout"), 0.05)
    else:
        recipe.sort_keys({}, {}, _PEFT_KEYS)
    checkpointing = recipe.pop("gradient_checkpointing", "activation_checkpointing")
    recipe.take("activation_checkpointing", checkpointing, not is_oldest)
    attention = recipe.pop("model_init_kwargs.attn_implementation", "attn_implementation")
    if recipe.is_on("use_flash_attention_2"):
        recipe.values["attention"] = "flash"
    else:
        recipe.take_if_known("attention", attention, "sdpa", hf.ATTENTION_NAMES)
    _read_loss(recipe, older)
    recipe.take("world_size", recipe.pop("num_processes"))
    nodes = recipe.get("nnodes", RANKS, 1)
    if on_each := recipe.pop("nproc_per_node"):
        recipe.values["world_size"] = nodes * on_each.parse(RANKS)
    recipe.sort_keys({}, _EFFECTS, _HARMLESS)


def _read_objective(recipe: Recipe) -> None:
    keys, loss = set(recipe.left), recipe.pop("loss_type")
    losses = {item.parse(word) for item in loss.items()} if loss else set()
    known_before = len(recipe.unread)
    for reason, names in _OTHER_TRAINERS.items():
        for node in filter(None, map(recipe.pop, names.split())):
            recipe.withhold(node, reason, "objective")
    if loss and losses.intersection(_OTHER_LOSSES):
        recipe.withhold(loss, hf.NOT_A_LANGUAGE_LOSS, "objective")
    if len(recipe.unread) > known_before or "objective" in recipe.flags:
        return
    if keys.intersection(_SFT_KEYS.split()) or losses.intersection(_SFT_LOSSES):
        recipe.values["objective"] = "sft"
        return
    output = recipe.left.get("output_dir")
    written = f"{Path(recipe.document.file).stem} {output.value if output else ''}"
    words = re.split(r"[^a-z]+", written.lower())
    if other := next((each for each in words if each in _OTHER_NAMES.split()), None):
        reason = f"the name of the file or of its output says {other}, which is not modelled"
        recipe.withhold(recipe.unwritten("trainer"), reason, "objective")
        return
    objective = "dpo" if losses or keys.intersection(_DPO_KEYS.split()) or "dpo" in words else "sft"
    recipe.values["objective"] = objective
    recipe.assumptions.append(
        f"the recipe does not name its trainer, and is taken to be for `trl {objective}`; "
        "--objective overrides that"
    )


def _read_length(recipe: Recipe) -> None:
    node = recipe.pop("max_length", "max_seq_length")
    assert isinstance(recipe.document.value, dict)
    # Set to null, it cuts nothing, and only the data knows the length.
    is_uncut = is_off(node) if node else "max_length" in recipe.document.value
    if not is_uncut:
        recipe.take("sequence_length", node, 1024)


def _read_types(recipe: Recipe) -> None:
    fp16 = recipe.is_on("fp16")
    recipe.autocast = "bf16" if recipe.get("bf16", boolean, not fp16) else "fp16" if fp16 else None
    recipe.pop("mixed_precision")  # the launcher's, which the Trainer overrides
    node = recipe.pop("model_init_kwargs.dtype", "model_init_kwargs.torch_dtype", "dtype", "torch_dtype")
    dtype = node.parse(hf.DTYPE) if node else "fp32"
    recipe.loaded_as = hf.checkpoint_type(recipe) if dtype == "auto" else dtype
    if node is None:
        recipe.assumptions.append("the recipe has no dtype, so TRL loads the weights in fp32")
    hf.read_bits(recipe)
    if not recipe.is_on("use_bnb_nested_quant") and recipe.quantized == "nf4":
        recipe.note(recipe.unwritten("use_bnb_nested_quant"), hf.SINGLE_QUANTIZATION)


def _read_loss(recipe: Recipe, older_key: str | None) -> None:
    liger = recipe.pop("use_liger_kernel", "use_liger")
    has_liger = bool(liger and liger.parse(boolean))
    if liger and has_liger:
        recipe.note(liger, "Liger's kernels for the layers may hold less than is planned")
    smoothing = recipe.left.get("label_smoothing_factor")
    if smoothing and not is_off(smoothing):  # it needs all the logits
        return
    if older_key is None:
        recipe.take("loss", None, "fused")
    elif has_liger and not recipe.is_dpo:
        recipe.values["loss"] = "fused"
    else:
        recipe.assumptions.append(f"{older_key} is a key of an older TRL, whose loss stores all the logits")

"""Keys of Hugging Face's Trainer and of PEFT, on which all three trainers are built."""

from stepwatch.jobspec.recipes.recipe import Recipe, word
from stepwatch.model.choices import Choice
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError

DTYPE = Choice(
    {
        "fp32": "float32 torch.float32 float none",
        "bf16": "bfloat16 torch.bfloat16",
        "fp16": "float16 torch.float16 half",
        "auto": "",
    }
)
ATTENTION_NAMES = dict.fromkeys(
    (
        *("flash_attention_4", "flash_attention_torch", "xformers", "kernels-community/flash-attn"),
        *(f"kernels-community/{name}" for name in ("flash-attn2", "flash-attn3", "vllm-flash-attn3")),
    ),
    "flash",
) | {"sdp": "sdpa", "flex": "flash", "flex_attention": "flash"}  # none of them stores the scores
# bitsandbytes' 32-bit Adam updates in place, as the fused one does.
_OPTIMIZER_NAMES = {"paged_adamw_32bit": "adamw_fused", "ao_adamw_8bit": "adamw_8bit"}

NOT_A_LANGUAGE_LOSS = "this kind of training is not modelled"
OTHER_WEIGHTS_TRAINED = "it changes which weights are trained"
OTHER_NUMBER_FORMAT = "this number format is not modelled"
KERNELS = "its kernels may hold less than is planned"
OFFLOADED = "it moves or recomputes activations, so the real peak may be lower"
MORE = "it needs memory that is not counted"
EITHER_WAY = "its effect on memory is not counted"
SINGLE_QUANTIZATION = "without double quantization, 4-bit weights take 0.05 bytes each more than is planned"

METHODS = {
    OTHER_WEIGHTS_TRAINED: "lora_modules_to_save lora_target_parameters",
    OTHER_NUMBER_FORMAT: "fp8",
    "the batch size is found only when the job runs": "auto_find_batch_size",
    "the layout is not read from here; give it in an accelerate config": "parallelism_config",
    "the job does not run on a GPU": "use_cpu no_cuda",
}
EFFECTS = {
    KERNELS: "torch_compile liger_kernel_config",
    OFFLOADED: "activation_offloading",
    MORE: "use_dora label_smoothing_factor predict_with_generate use_cache",
    EITHER_WAY: "optim_args ddp_bucket_cap_mb precompute_ref_log_probs",
}
HARMLESS = """
    output_dir overwrite_output_dir run_name project seed data_seed full_determinism debug local_rank
    do_train do_eval do_predict num_train_epochs max_steps learning_rate lr_scheduler_type lr_scheduler_kwargs
    warmup_steps warmup_ratio weight_decay adam_beta? adam_epsilon* max_grad_norm optim_target_modules
    average_tokens_across_devices tf32 bf16_full_eval fp16_full_eval neftune_noise_alpha
    gradient_checkpointing_kwargs activation_checkpointing_kwargs torch_compile_* torch_empty_cache_steps
    logging_* log_level log_level_replica log_on_each_node disable_tqdm report_to skip_memory_metrics
    include_num_input_tokens_seen include_tokens_per_second include_for_metrics wandb_* trackio_* swanlab_*
    eval_strategy evaluation_strategy eval_steps eval_delay eval_on_start eval_accumulation_steps
    eval_do_concat_batches eval_use_gather_object batch_eval_metrics prediction_loss_only
    save_strategy save_steps save_total_limit save_only_model save_on_each_node save_safetensors
    enable_jit_checkpoint resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint
    load_best_model_at_end metric_for_best_model greater_is_better push_to_hub hub_* trust_remote_code
    dataloader_* remove_unused_columns label_names group_by_length train_sampling_strategy length_column_name
    ddp_timeout ddp_backend ddp_find_unused_parameters ddp_broadcast_buffers ddp_static_graph
    accelerator_config model_revision cache_dir low_cpu_mem_usage preprocessing_num_workers overwrite_cache
    lora_alpha use_rslora loraplus_lr_ratio loraplus_lr_embedding chat_template pad_to_multiple_of streaming
    fp8_*
"""


def checkpoint_type(recipe: Recipe) -> str:
    return {"bfloat16": "bf16", "float16": "fp16"}.get(str(recipe.model and recipe.model.dtype), "fp32")


def read_batch(recipe: Recipe) -> None:
    recipe.take("micro_batch_size", recipe.pop("per_device_train_batch_size"), 8)
    recipe.take("gradient_accumulation", recipe.pop("gradient_accumulation_steps"), 1)
    note_evaluation(recipe, recipe.pop("per_device_eval_batch_size"))


def note_evaluation(recipe: Recipe, batch: Node | None) -> None:
    trained = recipe.flags.get("micro_batch_size") or recipe.values["micro_batch_size"]
    if batch and str(batch.value).isdecimal() and float(str(batch.value)) > trained:
        recipe.note(batch, "evaluation is not planned, and its batch is larger than training's")


def read_optimizer(recipe: Recipe, key: str) -> None:
    node = recipe.pop(key)
    recipe.take_if_known("optimizer", node, "adamw_fused", _OPTIMIZER_NAMES)
    if node and node.parse(word).startswith("paged_") and "optimizer" not in recipe.flags:
        recipe.note(node, "paged state is counted on the GPU, though it can spill to the host")


def read_targets(recipe: Recipe, node: Node | None, default: tuple[str, ...]) -> None:
    try:
        recipe.take("lora_targets", node, default or None)
    except ConfigError:
        assert node
        recipe.withhold(node, "only layers' names are read, not patterns", "lora_targets")


def read_peft_targets(recipe: Recipe) -> None:
    """Where a recipe names no layers, PEFT adapts the query and the value, or the layer that holds both."""
    fused = {"gpt2": "c_attn", "gpt_bigcode": "c_attn", "mpt": "Wqkv", "bert": "query value"}
    fused |= dict.fromkeys(("gpt_neox", "bloom", "falcon"), "query_key_value")
    names = fused.get(recipe.model.model_type if recipe.model else "", "q_proj v_proj")
    read_targets(recipe, recipe.pop("lora_target_modules"), tuple(names.split()))


def read_bits(recipe: Recipe) -> None:
    for key, kind in (("load_in_8bit", "int8"), ("load_in_4bit", "nf4")):
        if recipe.is_on(key):
            recipe.quantized = kind

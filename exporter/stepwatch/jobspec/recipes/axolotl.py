"""An axolotl recipe, with the defaults of axolotl 0.21."""

import re

from stepwatch.jobspec.job_keys import LENGTH, RANKS
from stepwatch.jobspec.recipes import hf_trainer as hf
from stepwatch.jobspec.recipes.recipe import Recipe, is_off, word
from stepwatch.model.choices import shown
from stepwatch.parsing.values import boolean, text

_METHODS = {
    hf.NOT_A_LANGUAGE_LOSS: "reward_model process_reward_model trainer_cls diffusion diffusion_lm kd_trainer",
    "a reference model beside adapters is not modelled": "rl_adapter_ref_model",
    hf.OTHER_WEIGHTS_TRAINED: """unfrozen_parameters lisa_n_layers peft_layers_to_transform lora_rank_pattern
        peft_layer_replication peft_trainable_token_indices freeze_mm_modules spectrum_top_fraction""",
    hf.OTHER_NUMBER_FORMAT: "gptq qat peft model_quantization_config quantize_moe_experts use_onebitllms",
    "it keeps weights on the host in a way that is not modelled": "layer_offloading ple_cpu_offload",
    "a model that is spread over GPUs by layer is not modelled": "gpu_memory_limit max_memory",
}
_EFFECTS = {
    hf.KERNELS: """liger_rms_norm* liger_layer_norm liger_swiglu liger_glu_activation liger_cross_entropy
        lora_*_kernel unsloth_* flash_attn_cross_entropy flash_attn_rms_norm flash_attn_fuse_* use_kernels
        fused_attn_kernel use_scattermoe use_sonicmoe experts_implementation deepcompile""",
    hf.OFFLOADED: "tiled_mlp",
    hf.MORE: "peft_use_dora selective_checkpointing generate_samples do_causal_lm_eval use_eaft use_dft",
    hf.EITHER_WAY: """bnb_config_kwargs fp32_norms relora relora_steps image_size eval_sequence_len device_map
        model_kwargs overrides_of_model_kwargs chunked_cross_entropy_num_chunks s2_attention sage_attention
        llama4_linearized_experts lora_fp32_gradients""",
    "the adapters are sized by this recipe, not by those that it loads": "lora_model_dir",
}
_HARMLESS = """
    base_model_config model_type type_of_model cls_model_config revision_of_model is_*_derived_model strict
    tokenizer_* processor_type processor_kwargs special_tokens tokens added_tokens_overrides eot_tokens
    fix_untrained_tokens resize_token_embeddings_to_32x mean_resizing_embeddings shrink_embeddings
    embeddings_skip_upcast reinit_weights experimental_skip_move_to_device chat_template_*
    default_system_message datasets test_datasets pretraining_dataset dataset_* shuffle_* skip_prepare_dataset
    push_dataset_to_hub hf_use_auth_token val_set_size train_on_inputs excess_length_strategy min_sample_len
    max_prompt_len sample_packing* eval_sample_packing pad_to_sequence_len multipack_real_batches
    batch_flattening curriculum_sampling pretrain_multipack_* pretraining_sample_concatenation streaming_*
    num_epochs lr_scheduler lr_quadratic_warmup lr_div_factor lr_groups cosine_* embedding_lr*
    jagged_restart_* relora_* torchdistx_path evals_per_epoch saves_per_epoch save_first_step eval_table_size
    eval_max_new_tokens eval_table_max_new_tokens eval_causal_lm_metrics early_stopping_patience
    auto_resume_from_checkpoints dynamic_checkpoint loss_watchdog_* gc_steps gc_collect_steps profiler_steps*
    include_tkps use_tensorboard use_wandb use_mlflow mlflow_* hf_mlflow_log_artifacts use_comet comet_*
    use_trackio use_otel_metrics otel_metrics_* gradio_* lm_eval_* use_ray ray_run_name resources_per_worker
    ddp device world_size lora_fan_in_fan_out lora_on_cpu peft_use_rslora peft_init_lora_weights merge_lora
    qlora_sharded_model_loading fsdp_final_state_dict_type heads_k_stride ring_attn_func liger_rope
    flex_attn_compile_kwargs tiled_mlp_* rl_beta dpo_beta dpo_use_weighting dpo_label_smoothing dpo_loss_*
    orpo_alpha simpo_gamma cpo_alpha kto_* trl vllm ebft kd_* lisa_* dion_* qgalore_* num_labels quantization
    export image_resize_algorithm rope_scaling max_packed_sequence_len
    base_model_ignore_patterns autotune_* eaft_* gptq_* dpo_use_liger_kernel center_rewards_coefficient
"""
_ATTENTION_SWITCHES = {
    "flash_attention": "flash",
    "xformers_attention": "flash",
    "flex_attention": "flash",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
}
_PLAIN_PLUGINS = ("LigerPlugin", "CutCrossEntropyPlugin", "LMEvalPlugin", "KernelsPlugin", "SwanLabPlugin")


def read(recipe: Recipe) -> None:
    recipe.take("sequence_length", recipe.pop("sequence_len"), 512)
    _read_batch(recipe)
    _read_types(recipe)
    _read_adapter(recipe)
    _read_layout(recipe)
    _read_checkpointing(recipe)
    hf.read_optimizer(recipe, "optimizer")
    if (method := recipe.pop("rl")) and not is_off(method):
        recipe.take_if_known("objective", method, None, {"ipo": "dpo"})
    _read_attention(recipe)
    _read_loss(recipe)
    for key in recipe.section(recipe.pop("overrides_of_model_config", "model_config")):
        changes_size = re.search(r"size|layers|heads|experts|dim", key)
        (recipe.withhold if changes_size else recipe.note)(recipe.left.pop(key), "it changes the model")
    recipe.sort_keys(_METHODS, _EFFECTS, _HARMLESS)


def _read_batch(recipe: Recipe) -> None:
    recipe.take("micro_batch_size", recipe.pop("micro_batch_size"), 1)
    total = recipe.get("batch_size", LENGTH, 1)  # of one rank
    steps = max(1, total // (recipe.flags.get("micro_batch_size") or recipe.values["micro_batch_size"]))
    recipe.take("gradient_accumulation", recipe.pop("gradient_accumulation_steps"), steps)
    hf.note_evaluation(recipe, recipe.pop("eval_batch_size"))


def _read_types(recipe: Recipe) -> None:
    """The weights are loaded in the type that the job computes in."""
    fp16, bfloat16, float16 = recipe.is_on("fp16"), recipe.is_on("bfloat16"), recipe.is_on("float16")
    recipe.pop("float32")
    node = recipe.pop("bf16")
    mode = node.parse(word) if node else "auto"
    bf16 = not fp16 if mode == "auto" else mode == "full" or bool(node and node.parse(boolean))
    if bf16 or bfloat16:
        recipe.loaded_as, recipe.autocast = "bf16", None if mode == "full" else "bf16"
    elif fp16 or float16:
        recipe.loaded_as, recipe.autocast = "fp16", "fp16" if fp16 else None
    hf.read_bits(recipe)


def _read_adapter(recipe: Recipe) -> None:
    adapter, rank = recipe.pop("adapter"), recipe.pop("lora_r")
    every_layer = recipe.is_on("lora_target_linear")
    if adapter is None or is_off(adapter):
        recipe.sort_keys({}, {}, "lora_* peft_*")
        return
    if (kind := adapter.parse(word)) not in ("lora", "qlora"):
        recipe.withhold(adapter, f"{shown(kind)} is not modelled")
    if rank is None:
        recipe.withhold(adapter, "lora_r is not given", "lora_rank")
    recipe.take("lora_rank", rank)
    recipe.take("lora_dropout", recipe.pop("lora_dropout"))
    if every_layer:
        others = recipe.pop("lora_target_modules")
        if others and re.search("embed|lm_head", str(others.plain())):
            recipe.note(
                others, "adapters on the embedding and the head are not counted beside all linear layers"
            )
    else:
        hf.read_peft_targets(recipe)
    if kind == "qlora":  # axolotl refuses it with any other weights
        recipe.quantized = "nf4"


def _read_layout(recipe: Recipe) -> None:
    recipe.take("tensor_parallel", recipe.pop("tensor_parallel_size"))
    recipe.take("context_parallel", recipe.pop("context_parallel_size", "sequence_parallel_degree"))
    recipe.take("expert_parallel", recipe.pop("expert_parallel_size"))
    recipe.take("world_size", recipe.pop("ray_num_workers"))
    shards, copies = recipe.get("dp_shard_size", RANKS, 0), recipe.get("dp_replicate_size", RANKS, 1)
    if shards:
        group = shards * recipe.values.get("context_parallel", 1)
        recipe.values["world_size"] = group * copies * recipe.values.get("tensor_parallel", 1)
        if shards > 1:
            recipe.values["framework"] = "fsdp2"
        if shards > 1 and copies > 1:
            recipe.values["shard_size"] = group


def _read_checkpointing(recipe: Recipe) -> None:
    node = recipe.pop("gradient_checkpointing")
    if node and node.parse(word) in ("offload", "offload_disk", "unsloth"):
        recipe.values["activation_checkpointing"] = True
        recipe.note(node, hf.OFFLOADED)
    else:
        recipe.take("activation_checkpointing", node, False)


def _read_attention(recipe: Recipe) -> None:
    switched = [kernel for key, kernel in _ATTENTION_SWITCHES.items() if recipe.is_on(key)]
    node = recipe.pop("attn_implementation")
    if switched and not node:
        recipe.values["attention"] = switched[0]
    else:
        recipe.take_if_known("attention", node, "sdpa", hf.ATTENTION_NAMES)


def _note_fp32_embeddings(recipe: Recipe) -> None:
    """axolotl raises the embedding and the head to fp32, and in most cases lowers them again."""
    keys, is_fsdp = {**recipe.values, **recipe.flags}, bool(recipe.left.keys() & {"fsdp", "fsdp_config"})
    if recipe.is_on("embeddings_skip_upcast") or recipe.loaded_as == "fp32":
        return
    is_plain = not (keys.get("lora_rank") or is_fsdp or "deepspeed" in recipe.left)
    if (is_plain and keys.get("attention") != "flash") or (is_fsdp and recipe.quantized == "nf4"):
        reason = "axolotl holds the embedding and the head of such a job in fp32, which is not counted"
        recipe.note(recipe.unwritten("embeddings"), reason)


def _read_loss(recipe: Recipe) -> None:
    listed = recipe.pop("plugins")
    plugins = {item.parse(text).rpartition(".")[2]: item for item in listed.items()} if listed else {}
    for name, item in plugins.items():
        if name not in _PLAIN_PLUGINS:
            recipe.withhold(item, f"{shown(name)} is not modelled")
    loss = "chunked" if recipe.is_on("chunked_cross_entropy") else None
    for key, plugin, by_default in (
        ("liger_fused_linear_cross_entropy", "LigerPlugin", False),
        ("cut_cross_entropy", "CutCrossEntropyPlugin", True),
    ):
        node = recipe.pop(key)
        is_on = node.parse(boolean) if node else by_default
        if is_on and plugin in plugins:
            loss = "fused"
        elif is_on and node:
            recipe.note(node, f"it does nothing without {plugin} in plugins")
    if recipe.is_dpo:  # it does without the model's own loss, which those replace
        loss = "fused" if recipe.is_on("dpo_use_liger_kernel") else None
    if loss:
        recipe.values["loss"] = loss
    if "CutCrossEntropyPlugin" not in plugins:
        _note_fp32_embeddings(recipe)

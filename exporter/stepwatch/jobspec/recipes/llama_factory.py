"""A LLaMA-Factory recipe, with the defaults of LLaMA-Factory 0.9.5."""

from stepwatch.jobspec.recipes import hf_trainer as hf
from stepwatch.jobspec.recipes.recipe import Recipe, is_off, word
from stepwatch.model.choices import shown
from stepwatch.parsing.values import boolean, text

_METHODS = {
    "this optimizer is not modelled": "use_galore use_apollo use_badam use_adam_mini",
    hf.OTHER_WEIGHTS_TRAINED: "additional_target use_llama_pro freeze_language_model",
    "a second model is not modelled": "ref_model reward_model use_asft_loss",
    "it replaces the model's code": "use_unsloth use_kt use_mca use_hyper_parallel mixture_of_depths",
}
_EFFECTS = {
    hf.KERNELS: "use_v1_kernels",
    hf.OFFLOADED: "use_unsloth_gc",
    hf.MORE: """upcast_layernorm upcast_lmhead_output use_dft_loss use_eaft_loss compute_accuracy
        moe_aux_loss_coef""",
    hf.EITHER_WAY: "shift_attn resize_vocab quantization_device_map",
    "images and video are not counted": "image_max_pixels video_max_pixels video_maxlen image_resolution",
    "the adapters are sized by this recipe, not by those that it loads": "adapter_name_or_path",
}
_HARMLESS = """
    template dataset eval_dataset dataset_dir media_dir train_on_prompt mask_history buffer_size mix_strategy
    interleave_probs preprocessing_batch_size max_samples eval_num_beams ignore_pad_token_for_loss val_size
    eval_on_each_dataset packing neat_packing tool_format default_system enable_thinking preserve_thinking
    tokenized_path data_shared_file_system disable_shuffling early_stopping_steps plot_loss
    include_effective_tokens_per_second print_param_status adapter_folder create_new_adapter pissa_*
    use_fast_tokenizer split_special_tokens add_tokens add_special_tokens *_special_tokens* rope_scaling
    use_reentrant_gc train_from_scratch offload_folder use_kv_cache ??_hub_token quantization_type infer_*
    vllm_* sglang_* export_* pref_beta pref_ftx pref_bco_weight dpo_label_smoothing ld_alpha simpo_gamma kto_*
    ppo_* ref_model_* reward_model_* galore_* apollo_* badam_* oft_* kt_* module_dropout asft_alpha eaft_alpha
    freeze_trainable_* freeze_extra_modules use_swanlab enable_torch_profiler profile* ray_* master_addr
    master_port resources_per_worker placement_strategy image_min_pixels video_min_pixels video_fps
    audio_sampling_rate max_new_tokens do_sample temperature top_p top_k gradient_checkpointing
"""


def read(recipe: Recipe) -> None:
    recipe.take("sequence_length", recipe.pop("cutoff_len"), 2048)
    recipe.take("world_size", recipe.pop("ray_num_workers"))
    hf.read_batch(recipe)
    hf.read_optimizer(recipe, "optim")
    if recipe.is_on("use_muon"):
        recipe.values["optimizer"] = "muon"
        recipe.defaulted.pop("optimizer", None)
    _read_stage(recipe)
    _read_tuning(recipe)
    _read_types(recipe)
    if node := recipe.pop("disable_gradient_checkpointing"):
        also = recipe.is_on("gradient_checkpointing")  # the Trainer's own switch
        recipe.values["activation_checkpointing"] = also or not node.parse(boolean)
    else:
        recipe.take("activation_checkpointing", None, True)
    names = {"auto": "sdpa", "disabled": "eager", "off": "eager"}
    recipe.take_if_known("attention", recipe.pop("flash_attn"), "sdpa", names)
    if (node := recipe.pop("enable_liger_kernel", "use_liger_kernel")) and node.parse(boolean):
        recipe.note(node, "Liger's kernels for the layers may hold less than is planned")
        if not recipe.is_dpo:  # which needs the logits
            recipe.values["loss"] = "fused"
    for key in ("freeze_vision_tower", "freeze_multi_modal_projector"):
        if node := recipe.pop(key):
            recipe.note(node, "which parts of an image encoder are trained is not read")
    recipe.sort_keys(_METHODS, _EFFECTS, _HARMLESS)


def _read_stage(recipe: Recipe) -> None:
    stage, loss, trains = recipe.pop("stage"), recipe.pop("pref_loss"), recipe.pop("do_train")
    recipe.take_if_known("objective", stage, "sft", {})
    if loss and recipe.values.get("objective") == "dpo" and loss.parse(word) in ("orpo", "simpo"):
        recipe.withhold(loss, f"{shown(loss.value)} is not modelled", "objective")
    only_runs = recipe.is_on("do_predict") or recipe.left.keys() & {"infer_backend", "export_dir", "task"}
    if not (trains.parse(boolean) if trains else not only_runs):
        recipe.withhold(trains or recipe.unwritten("do_train"), "nothing is trained")


def _read_tuning(recipe: Recipe) -> None:
    node = recipe.pop("finetuning_type")
    kind = node.parse(word) if node else "lora"
    if kind == "lora":
        recipe.take("lora_rank", recipe.pop("lora_rank"), 8)
        recipe.take("lora_dropout", recipe.pop("lora_dropout"))
        hf.read_targets(recipe, recipe.pop("lora_target"), ())
        return
    recipe.sort_keys({}, {}, "lora_* use_dora additional_target adapter_name_or_path")
    if node and kind != "full":
        recipe.withhold(node, f"{shown(kind)} is not modelled", "lora_rank")


def _read_types(recipe: Recipe) -> None:
    """Weights are loaded in 16 bits, and those that are trained go up to 32 unless pure_bf16 is on."""
    bf16, fp16, pure = recipe.is_on("bf16"), recipe.is_on("fp16"), recipe.is_on("pure_bf16")
    recipe.autocast = "bf16" if bf16 else "fp16" if fp16 else None
    recipe.loaded_as = "bf16" if pure else recipe.autocast or hf.checkpoint_type(recipe)
    recipe.upcasts_trained = not pure
    bits, method = recipe.pop("quantization_bit"), recipe.pop("quantization_method")
    twice = recipe.pop("double_quantization")
    if bits is None or is_off(bits):
        return
    recipe.quantized = {"4": "nf4", "8": "int8"}.get(bits.parse(text))
    if method and method.parse(word) not in ("bnb", "bitsandbytes"):
        recipe.withhold(method, hf.OTHER_NUMBER_FORMAT, "base_weights")
    elif recipe.quantized is None:
        recipe.withhold(bits, hf.OTHER_NUMBER_FORMAT, "base_weights")
    elif twice and not twice.parse(boolean):
        recipe.note(twice, hf.SINGLE_QUANTIZATION)

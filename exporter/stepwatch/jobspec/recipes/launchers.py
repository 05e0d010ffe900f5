"""The DeepSpeed, FSDP and accelerate settings that a recipe holds or names."""

import os
from dataclasses import replace

from stepwatch.jobspec.accelerate import STRATEGY
from stepwatch.jobspec.consistency import Values
from stepwatch.jobspec.deepspeed import read_deepspeed
from stepwatch.jobspec.jobs import read_launcher_files
from stepwatch.jobspec.recipes import hf_trainer as hf
from stepwatch.jobspec.recipes.recipe import Recipe, is_off, located
from stepwatch.jobspec.supplied import Supplied, existing_file
from stepwatch.model.choices import HYBRID_SHARDINGS
from stepwatch.parsing.document import Node
from stepwatch.parsing.files import read_json
from stepwatch.parsing.values import boolean, text, whole

# The accelerate configs that TRL ships, which a recipe may give by name.
_TRL_CONFIGS: dict[str, Values] = {
    "single_gpu": {"framework": "single"},
    "multi_gpu": {"framework": "ddp", "world_size": 8},
    "fsdp1": {"framework": "fsdp1", "world_size": 8},
    "fsdp2": {"framework": "fsdp2", "world_size": 8},
    "zero1": {"framework": "deepspeed", "sharding": "shard_optimizer", "world_size": 8},
    "zero2": {"framework": "deepspeed", "sharding": "shard_grad_op", "world_size": 8},
    "zero3": {"framework": "deepspeed", "sharding": "full_shard", "world_size": 8},
}
_HARMLESS_FSDP = """*.*state_dict_type *.cpu_ram_efficient_loading *.sync_module_states *.use_orig_params
    *.transformer_layer_cls_to_wrap *.limit_all_gathers *.backward_prefetch* *.cpu_offload_pin_memory"""


def read_launchers(recipe: Recipe, flagged: dict[str, Node]) -> list[Supplied]:
    """The strongest comes first. `flagged` has the files that flags name, and gains those of the recipe."""
    deepspeed, accelerate = recipe.pop("deepspeed"), recipe.pop("accelerate_config", "config_file")
    files = _read_fsdp(recipe)
    if flagged.keys() & {"deepspeed_config"} or _overrides(recipe, "deepspeed"):
        deepspeed = None
    if "deepspeed_config" in flagged or (files and _overrides(recipe, "fsdp1", "fsdp2")):
        files = []
    if deepspeed and isinstance(deepspeed.value, dict):
        files.insert(0, read_deepspeed(deepspeed, recipe.model))
    elif deepspeed and not is_off(deepspeed):
        if os.path.exists((deepspeed := located(deepspeed)).path()):
            flagged["deepspeed_config"] = deepspeed
        elif "sharding" in recipe.flags:
            files.insert(0, Supplied(deepspeed.file, {"framework": "deepspeed"}))
            recipe.note(deepspeed, "the file was not found, so DeepSpeed's defaults are used")
        else:
            raise deepspeed.error(
                f"{deepspeed.path()} is not in this folder, nor in or above the recipe's; "
                "give its path with --deepspeed-config, or its stage with --sharding"
            )
    if accelerate and "accelerate_config" not in flagged:
        if (name := accelerate.parse(text)) in _TRL_CONFIGS:
            files.append(Supplied(f"TRL's {name}.yaml", dict(_TRL_CONFIGS[name])))
        else:
            flagged["accelerate_config"] = located(accelerate)
    named = read_launcher_files(flagged, recipe.model)
    return named + files if "deepspeed_config" in flagged else files + named


def _overrides(recipe: Recipe, *frameworks: str) -> bool:
    return recipe.flags.get("framework", frameworks[0]) not in frameworks


def _read_fsdp(recipe: Recipe) -> list[Supplied]:
    """Both spellings of each key are read: with `fsdp_`, as in accelerate, and without."""
    switch, section, version = recipe.pop("fsdp"), recipe.pop("fsdp_config"), recipe.pop("fsdp_version")
    if section and isinstance(section.value, str) and not is_off(section):
        section = replace(read_json(existing_file(located(section))), key=section.key)
    section = None if section is None or is_off(section) else section
    if (switch is None or is_off(switch)) and section is None:
        return []
    if section:
        entries = {key.removeprefix("fsdp_"): node for key, node in section.entries().items()}
        recipe.section(replace(section, value=entries))

    def setting(*names: str) -> Node | None:
        return recipe.pop(*(f"fsdp_config.{name}" for name in names))

    words = [word for item in (switch.items() if switch else ()) for word in item.parse(text).lower().split()]
    listed = [word for word in words if "shard" in word]
    strategy = setting("sharding_strategy", "reshard_after_forward")
    if strategy is None and switch and listed:
        strategy = replace(switch, value=listed[0])
    sharding = strategy.parse(STRATEGY) if strategy else "full_shard"
    version = setting("version") or version
    # A strategy by name is FSDP1's way; FSDP2 has only true and false.
    is_by_name = strategy and "shard" in str(strategy.value).lower()
    number = version.parse(whole(1, 2)) if version else 1 if is_by_name else 2
    supplied = Supplied(recipe.document.file, {"framework": f"fsdp{number}", "sharding": sharding})
    if "shard_size" in recipe.values and sharding not in HYBRID_SHARDINGS:
        supplied.values["sharding"] = "hybrid_shard" if sharding == "full_shard" else "hybrid_shard_grad_op"
    offload, recomputes = setting("offload_params", "cpu_offload"), setting("activation_checkpointing")
    if "offload" in words or (offload and offload.parse(boolean)):
        supplied.values["offload"] = "all"
    if recomputes and recomputes.parse(boolean):
        supplied.values["activation_checkpointing"] = True
    if (wrap := setting("auto_wrap_policy")) and wrap.parse(text).upper() != "TRANSFORMER_BASED_WRAP":
        recipe.withhold(wrap, "only the wrapping of each layer is modelled")
    effects = {hf.EITHER_WAY: "*.forward_prefetch *.mixed_precision_policy *.min_num_params"}
    recipe.sort_keys({"TPUs are not modelled": "*.xla"}, effects, _HARMLESS_FSDP)
    return [supplied]

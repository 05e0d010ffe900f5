"""From a recipe and the command's flags to a job."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from stepwatch.jobspec.consistency import Values
from stepwatch.jobspec.huggingface import NotCachedError, read_model
from stepwatch.jobspec.job_keys import read_keys
from stepwatch.jobspec.jobs import JobConfig, build_job
from stepwatch.jobspec.recipe_notes import RecipeNotes
from stepwatch.jobspec.recipes import axolotl, hf_trainer, llama_factory, trl
from stepwatch.jobspec.recipes.launchers import read_launchers
from stepwatch.jobspec.recipes.recipe import Recipe, located
from stepwatch.jobspec.recipes.recognise import AXOLOTL, LLAMA_FACTORY, TRL
from stepwatch.jobspec.supplied import Supplied
from stepwatch.model.architecture import Architecture
from stepwatch.model.choices import BASE_WEIGHTS, shown, written
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError
from stepwatch.parsing.values import MAX_NAME_LENGTH, text

MAX_KEYS = 1000
_READERS = {AXOLOTL: axolotl.read, LLAMA_FACTORY: llama_factory.read, TRL: trl.read}
_MODEL_KEYS = ("base_model_config", "base_model", "model_name_or_path")
_BATCH_KEYS = ("micro_batch_size", "gradient_accumulation", "train_batch_size")


def read_recipe(document: Node, trainer: str, name: str | None, flags: Mapping[str, str]) -> JobConfig:
    if (
        sum(len(node.value) if isinstance(node.value, dict) else 1 for node in document.entries().values())
        > MAX_KEYS
    ):
        raise document.error(f"a recipe has at most {MAX_KEYS:,} keys")
    given = {key: Node(value, key=key) for key, value in flags.items()}
    given["name"] = Node(name or Path(document.file).stem[:MAX_NAME_LENGTH], key="--job")
    parsed = read_keys(given)
    recipe = Recipe(document, _read_model(document, given), parsed)
    recipe.pop(*_MODEL_KEYS)
    _READERS[trainer](recipe)
    launchers = read_launchers(recipe, given)
    recipe.sort_keys(hf_trainer.METHODS, hf_trainer.EFFECTS, hf_trainer.HARMLESS)
    recipe.list_unknown_keys()
    _settle_with_launchers(recipe, launchers)
    _settle_layout(recipe, launchers)
    _settle_packed_checkpoint(recipe)
    _settle_types(recipe, launchers)
    files = [*launchers, Supplied(document.file, recipe.values)]
    job = build_job(replace(document, value=given), recipe.model, files)
    unread = sorted(recipe.unread, key=lambda each: (not each.withholds_verdict, each.line or 0))
    overridden = {*recipe.flags, *(key for supplied in launchers for key in supplied.values)}
    defaults = {k: value for k, value in recipe.defaulted.items() if k in recipe.values.keys() - overridden}
    assumptions = _assumptions(recipe, trainer, defaults)
    notes = RecipeNotes(trainer, document.file, tuple(unread), assumptions, frozenset(defaults))
    return replace(job, recipe=notes, defaulted=job.defaulted | notes.defaulted)


def _read_model(document: Node, given: dict[str, Node]) -> Architecture | None:
    if "model" in given:
        return read_model(given["model"])
    if "parameters" in given:
        return None
    entries = document.entries()
    named = next((entries[key] for key in _MODEL_KEYS if key in entries), None)
    if named is None:
        raise document.error("the recipe names no model; give --model the path of its config.json")
    given["model"] = reference = located(named)
    try:
        return read_model(reference)
    except ConfigError as error:
        # It may yet be fetched, or it was found and its own file is at fault.
        if isinstance(error, NotCachedError) or error.file != document.file:
            raise
        raise named.error(
            f"{shown(named.parse(text))} was not found; give --model a hub name or its config.json"
        ) from None


def _merged(recipe: Recipe, launchers: list[Supplied]) -> Values:
    merged = dict(recipe.values)
    for values in (*(each.values for each in reversed(launchers)), recipe.flags):
        merged.update(values)
    return merged


def _settle_with_launchers(recipe: Recipe, launchers: list[Supplied]) -> None:
    """The Trainer takes the batch from the recipe, and any optimizer in DeepSpeed's file from there."""
    for supplied in launchers:
        for key in (*_BATCH_KEYS, *recipe.values.keys() & {"world_size"}):
            supplied.values.pop(key, None)
            supplied.unsettled.pop(key, None)
        if node := supplied.unsettled.pop("optimizer", None):
            recipe.withhold(replace(node, key="optimizer.type"), "it is not modelled", "optimizer")
    if "train_batch_size" in recipe.flags:
        recipe.values.pop("gradient_accumulation", None)


def _settle_layout(recipe: Recipe, launchers: list[Supplied]) -> None:
    """With no word on sharding, these trainers put a whole copy on each GPU."""
    keys = _merged(recipe, launchers)
    if keys.keys() & {"framework", "sharding", "shard_size"}:
        return
    recipe.values["framework"] = "ddp" if keys.get("world_size", 1) > 1 else "single"
    if "world_size" not in keys:
        recipe.assumptions.append("the recipe gives no number of GPUs; for more than one, add --world-size")


def _settle_packed_checkpoint(recipe: Recipe) -> None:
    """A checkpoint that was saved quantized is loaded so, whatever the recipe says."""
    packing = recipe.model.quantization if recipe.model else None
    if packing in ("nf4", "fp4", "int8"):
        recipe.quantized = BASE_WEIGHTS(packing)
    elif packing:
        reason = f"the checkpoint is saved in {shown(packing)}, which is not modelled"
        recipe.withhold(recipe.unwritten("model"), reason, "base_weights")


def _settle_types(recipe: Recipe, launchers: list[Supplied]) -> None:
    """`bf16: true` only turns autocast on. Loading and sharding decide how weights are held."""
    autocast = recipe.autocast
    for supplied in launchers:
        precision = supplied.values.pop("precision", "fp32")
        autocast = autocast or (None if precision == "fp32" else precision[:4])
        if (node := supplied.unsettled.pop("precision", None)) and node.key == "mixed_precision":
            recipe.withhold(node, hf_trainer.OTHER_NUMBER_FORMAT, "precision")
    keys = _merged(recipe, launchers)
    framework = keys.get("framework")
    is_sharded = framework not in ("single", "ddp") and (
        framework or keys.get("sharding", "no_shard") != "no_shard"
    )
    loaded = recipe.loaded_as
    if framework == "deepspeed":  # it casts the whole model
        loaded = autocast or "fp32"
    if keys.get("lora_rank"):
        # PEFT holds adapters in fp32, and computes in the type of the weights beneath them.
        compute = autocast or loaded
        recipe.values["precision"] = "fp32" if compute == "fp32" else f"{compute}-mixed"
        recipe.values["base_weights"] = recipe.quantized or ("fp32" if loaded == "fp32" else "bf16")
        return
    recipe.values.pop("lora_targets", None)
    if recipe.quantized and "lora_rank" not in recipe.flags:
        recipe.withhold(
            recipe.unwritten("quantization"),
            "quantized weights are trained only through adapters",
            "lora_rank",
        )
    # DeepSpeed keeps fp32 master weights, and accelerate raises FSDP's shards to fp32.
    if loaded == "fp32" or recipe.upcasts_trained or (is_sharded and autocast):
        recipe.values["precision"] = f"{autocast}-mixed" if autocast else "fp32"
        return
    recipe.values["precision"] = f"{loaded}-true"
    if "precision" not in recipe.flags:
        recipe.assumptions.append(f"the weights are loaded in {loaded}, and no fp32 copy of them is made")
        optimizer = recipe.document.entries().get("optim") or recipe.document.entries().get("optimizer")
        if optimizer and str(optimizer.value).endswith("32bit"):
            recipe.withhold(optimizer, "fp32 state for 16-bit weights is not modelled", "optimizer")


def _assumptions(recipe: Recipe, trainer: str, defaulted: Values) -> tuple[str, ...]:
    defaults = [f"{key} {written(value)}" for key, value in defaulted.items()]
    return (
        *([f"not in the recipe, so {trainer}'s defaults: {', '.join(defaults)}"] if defaults else []),
        *recipe.assumptions,
        "every sequence is taken to have the recipe's full length; shorter ones need less",
    )

"""Job keys from a DeepSpeed config."""

from collections.abc import Callable
from dataclasses import replace

from stepwatch.jobspec.job_keys import ELEMENTS
from stepwatch.jobspec.supplied import Supplied, is_auto
from stepwatch.model.architecture import Architecture
from stepwatch.model.choices import OPTIMIZER, Choice, squashed
from stepwatch.model.job import ZERO_KEYS
from stepwatch.parsing.document import Node
from stepwatch.parsing.values import boolean, text, whole

STAGES = ("no_shard", "shard_optimizer", "shard_grad_op", "full_shard")
# How Hugging Face's Trainer and accelerate fill in "auto", from the model's hidden size.
AUTO_SIZES: dict[str, Callable[[int], int]] = {
    "reduce_bucket_size": lambda hidden: hidden * hidden,
    "prefetch_bucket_size": lambda hidden: int(0.9 * hidden * hidden),
    "param_persistence_threshold": lambda hidden: 10 * hidden,
}
_DEVICE = Choice({"none": "", "cpu": "", "nvme": ""})


def read_deepspeed(document: Node, model: Architecture | None) -> Supplied:
    top, supplied = document.entries(), Supplied(document.file, {"framework": "deepspeed"})
    if not top.keys() & {
        "zero_optimization",
        "train_batch_size",
        "train_micro_batch_size_per_gpu",
        "bf16",
        "fp16",
    }:
        raise document.error("is not a DeepSpeed config: it has no zero_optimization or train_batch_size")
    _read_zero(top.get("zero_optimization"), supplied, model.hidden_size if model else None)
    _read_precision(document, supplied)
    _read_optimizer(document.section("optimizer"), supplied)
    supplied.take("micro_batch_size", top.get("train_micro_batch_size_per_gpu"))
    supplied.take("gradient_accumulation", top.get("gradient_accumulation_steps"))
    if not is_auto(total := top.get("train_batch_size")):
        supplied.take("train_batch_size", total)
    if (ranks := document.section("tensor_parallel").get("autotp_size")) and str(ranks.value) != "0":
        supplied.take("tensor_parallel", ranks)
    return supplied


def read_stage(stage: Node | None, supplied: Supplied) -> None:
    if stage is None:
        supplied.defaults["sharding"] = STAGES[0]
    elif is_auto(stage):
        supplied.unsettled["sharding"] = stage
    else:
        supplied.values["sharding"] = STAGES[stage.parse(whole(0, 3))]


def read_offload(optimizer: Node | None, parameters: Node | None, supplied: Supplied) -> None:
    """From each `device`, or the older booleans. DeepSpeed ignores an offload that the stage cannot do."""
    sharding = supplied.values.get("sharding", supplied.defaults.get("sharding"))

    def leaves(node: Node | None, stages: tuple[str, ...]) -> bool:
        if node is None or sharding not in (None, *stages):
            return False
        if is_auto(node):
            supplied.unsettled["offload"] = node
            return False
        return node.parse(boolean) if node.key.startswith("cpu_") else node.parse(_DEVICE) != "none"

    kinds = ("none", "optimizer", "parameters", "all")
    offload = kinds[leaves(optimizer, STAGES[1:]) + 2 * leaves(parameters, STAGES[3:])]
    if "offload" not in supplied.unsettled:
        supplied.values["offload"] = offload


def _read_zero(section: Node | None, supplied: Supplied, hidden_size: int | None) -> None:
    if section is None or isinstance(section.value, bool):  # the oldest form: true is stage 1
        supplied.values["sharding"] = STAGES[bool(section and section.value)]
        return
    zero = section.entries()
    read_stage(zero.get("stage"), supplied)
    read_offload(
        section.section("offload_optimizer").get("device") or zero.get("cpu_offload"),
        section.section("offload_param").get("device")
        or zero.get("cpu_offload_params")
        or zero.get("cpu_offload_param"),
        supplied,
    )
    for key in ZERO_KEYS:
        node = zero.get(f"stage3_{key}") or zero.get(key)
        if not (is_auto(node) and key in AUTO_SIZES):
            supplied.take(key, node)
        elif hidden_size:  # with no model there are no buffers to size
            supplied.values[key] = AUTO_SIZES[key](hidden_size)
    mics = zero.get("mics_shard_size")
    if mics and mics.parse(whole(-1, 10**6)) > 0 and supplied.values.get("sharding") == "full_shard":
        supplied.values["sharding"] = "hybrid_shard"
        supplied.take("shard_size", mics)
    if (secondary := zero.get("zero_hpz_partition_size")) and secondary.parse(ELEMENTS) > 1:
        unmodelled = "zero_hpz_partition_size keeps a second copy of the weights that is not counted"
        supplied.warnings.append(unmodelled)
        supplied.blocker = f"{unmodelled}; `stepwatch rehearse` measures the job"


def _read_precision(document: Node, supplied: Supplied) -> None:
    supplied.defaults["precision"] = "fp32"
    for section, precision in (("fp16", "fp16-mixed"), ("bfloat16", "bf16-mixed"), ("bf16", "bf16-mixed")):
        enabled = document.section(section).get("enabled")
        if enabled and is_auto(enabled):
            supplied.unsettled["precision"] = replace(enabled, key=f"{section}.enabled")
            supplied.defaults.pop("precision", None)
        elif enabled and enabled.parse(boolean):
            if supplied.values.get("precision", precision) != precision:
                raise enabled.error("fp16 and bf16 cannot both be enabled")
            supplied.values["precision"] = precision


def _read_optimizer(section: dict[str, Node], supplied: Supplied) -> None:
    if "type" not in section:
        return
    kind = squashed(section["type"].parse(text)).removeprefix("onebit").removeprefix("zeroone")
    options = section["params"].entries() if "params" in section else {}
    if kind in ("adam", "adamw") and not ("torch_adam" in options and options["torch_adam"].parse(boolean)):
        kind = "adamw_fused"
    elif kind == "sgd" and "momentum" in options and options["momentum"].value:
        kind = "sgd_momentum"
    try:
        supplied.values["optimizer"] = OPTIMIZER(kind)
    except ValueError:
        supplied.unsettled["optimizer"] = section["type"]

"""Every job key, once: how it is read and what it means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from stepwatch.model import choices
from stepwatch.parsing.document import Node
from stepwatch.parsing.values import boolean, job_name, layer_names, rate, share, text, version, whole

MAX_PARAMETERS = 10**15
RANKS = whole(1, 1_000_000)
LENGTH = whole(1, 10**9)
ELEMENTS = whole(0, 2**63, suffixes=True)


@dataclass(frozen=True)
class JobKey:
    parse: Callable[[object], Any]
    help: str
    config_only: bool = False  # never taken from a trainer, as it names the job, a file or a socket
    takes_list: bool = False

    def read(self, node: Node) -> Any:
        if self.takes_list and isinstance(node.value, list):
            node = replace(node, value=",".join(item.parse(text) for item in node.value) or "all")
        return node.parse(self.parse)


def _one_of(choice: choices.Choice, meaning: str) -> JobKey:
    return JobKey(choice, f"{meaning}: {', '.join(choice.names)}")


# Where values contradict each other, the one that comes later here is dropped.
JOB_KEYS = {
    "name": JobKey(job_name, "The job's name, as its trainers give it", True),
    "model": JobKey(text, "A Hugging Face config.json, its folder, or a hub name", True),
    "deepspeed_config": JobKey(text, "A DeepSpeed JSON file that supplies keys", True),
    "accelerate_config": JobKey(text, "An accelerate YAML file that supplies keys", True),
    "rehearsal": JobKey(
        text, "A file from `stepwatch rehearse --json`, whose peak and step are expected", True
    ),
    "sockets": JobKey(text, "Timing sockets that the daemon dials", True),
    "parameters": JobKey(whole(1, MAX_PARAMETERS, suffixes=True), "Parameters, for a model with no file"),
    "trainable_parameters": JobKey(whole(0, MAX_PARAMETERS, suffixes=True), "Parameters that are not frozen"),
    "world_size": JobKey(RANKS, "All ranks of the job, on every node"),
    "tensor_parallel": JobKey(RANKS, "Ranks that split each layer"),
    "pipeline_parallel": JobKey(RANKS, "Pipeline stages"),
    "context_parallel": JobKey(RANKS, "Ranks that split each sequence"),
    "expert_parallel": JobKey(RANKS, "Ranks that split each layer's experts"),
    "sequence_parallel": JobKey(boolean, "Whether tensor-parallel ranks also split the norms and the loss"),
    "cp_comm_type": _one_of(choices.CP_COMM_TYPE, "Megatron: what context-parallel ranks exchange"),
    "framework": _one_of(choices.FRAMEWORK, "What runs the job"),
    "sharding": _one_of(choices.SHARDING, "What is split between ranks"),
    "shard_size": JobKey(RANKS, "Ranks in one shard group, for hybrid sharding"),
    "offload": _one_of(choices.OFFLOAD, "What is kept in host memory"),
    "precision": _one_of(choices.PRECISION, "The number format"),
    "optimizer": _one_of(choices.OPTIMIZER, "The optimizer"),
    "micro_batch_size": JobKey(LENGTH, "Sequences in one forward pass of one rank"),
    "sequence_length": JobKey(LENGTH, "Tokens in a sequence"),
    "gradient_accumulation": JobKey(LENGTH, "Micro-batches in an optimizer step"),
    "train_batch_size": JobKey(LENGTH, "Sequences in an optimizer step, over all ranks"),
    "activation_checkpointing": JobKey(boolean, "Whether each layer is recomputed in backward"),
    "attention": _one_of(choices.ATTENTION, "The attention kernel"),
    "loss": _one_of(choices.LOSS, "How the cross-entropy is computed"),
    "lora_rank": JobKey(whole(0, 65536), "0 trains every weight; otherwise the rank of the adapters"),
    "lora_targets": JobKey(
        layer_names, "The layers with adapters; all linear ones if absent", takes_list=True
    ),
    "lora_dropout": JobKey(share, "The dropout on each adapter's input"),
    "base_weights": _one_of(choices.BASE_WEIGHTS, "How frozen weights are held"),
    "upcast_unquantized": JobKey(boolean, "Whether weights that int8 or nf4 leaves whole are made fp32"),
    "objective": _one_of(choices.OBJECTIVE, "What is learned from"),
    "pytorch_version": JobKey(version, "The PyTorch that runs the job, if not the current one"),
    "flop_per_token": JobKey(rate, "Model FLOP for one token, forward and backward"),
    "peak_flops": JobKey(rate, "One GPU's dense peak, in FLOP a second"),
    "reduce_bucket_size": JobKey(ELEMENTS, "DeepSpeed: gradient elements reduced at once"),
    "allgather_bucket_size": JobKey(ELEMENTS, "DeepSpeed: elements gathered at once"),
    "prefetch_bucket_size": JobKey(ELEMENTS, "DeepSpeed stage 3: elements fetched ahead"),
    "param_persistence_threshold": JobKey(ELEMENTS, "DeepSpeed stage 3: smaller tensors stay whole"),
    "max_live_parameters": JobKey(ELEMENTS, "DeepSpeed stage 3: most elements gathered at a time"),
    "max_reuse_distance": JobKey(ELEMENTS, "DeepSpeed stage 3: a tensor reused within this stays gathered"),
    "sub_group_size": JobKey(ELEMENTS, "DeepSpeed stage 3: elements updated at once"),
    "overlap_comm": JobKey(boolean, "DeepSpeed: whether reduction overlaps backward"),
}


def read_keys(entries: Mapping[str, Node]) -> dict[str, Any]:
    """Without those that name the job, a file or a socket."""
    return {key: JOB_KEYS[key].read(node) for key, node in entries.items() if not JOB_KEYS[key].config_only}

"""Whose file it is, from its top-level keys."""

from collections.abc import Collection

from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.model.choices import nearest
from stepwatch.parsing.document import Node

AXOLOTL, LLAMA_FACTORY, TRL = "axolotl", "LLaMA-Factory", "TRL"
# For each trainer, the key that names its model, and keys that tell it from a script with a like key.
_MARKS = {
    AXOLOTL: (
        "base_model",
        "datasets pretraining_dataset sequence_len micro_batch_size adapter sample_packing rl",
    ),
    LLAMA_FACTORY: ("model_name_or_path", "stage finetuning_type cutoff_len template lora_target"),
    TRL: (
        "model_name_or_path",
        "dataset_name datasets dataset_mixer dataset_mixture dataset_id_or_path dataset_text_field use_peft "
        "max_length max_seq_length packing beta num_generations attn_implementation dtype torch_dtype",
    ),
}
_OTHER_FILES = {
    "distributed_type": "an accelerate config; give it as accelerate_config (--accelerate-config)",
    "zero_optimization": "a DeepSpeed config; give it as deepspeed_config (--deepspeed-config)",
    "architectures": "a model's config.json; give it as model (--model)",
}
FOREIGN = (
    f"this is neither a stepwatch config nor a recipe of {AXOLOTL}, {LLAMA_FACTORY} or {TRL}; "
    "for another trainer's job, run `stepwatch rehearse -- COMMAND`, which measures it with no GPU"
)


def trainer_of(document: Node) -> str | None:
    keys = document.value if isinstance(document.value, dict) else {}
    if "jobs" not in keys:
        for trainer, (model, others) in _MARKS.items():
            if model in keys and keys.keys() & others.split():
                return trainer
    return None


def refuse_other_files(document: Node, config_keys: Collection[str]) -> None:
    """Raises if the file is not a stepwatch config, not even one with mistakes."""
    entries = document.entries()
    if isinstance(entries.get("jobs", document).value, list):
        return
    if trainer := trainer_of(document):
        raise document.error(f"this is a recipe of {trainer}, which only `stepwatch plan --config` reads")
    for key, kind in _OTHER_FILES.items():
        if key in entries:
            raise document.error(f"this is {kind}")

    def is_ours(key: str) -> bool:
        names = (*config_keys, *(() if isinstance(entries[key].value, dict) else JOB_KEYS))
        return nearest(key, names, cutoff=0.85) is not None

    first = list(entries)[:100]
    strangers = [entries[key] for key in first if not is_ours(key)]
    # One stray line is more likely a slip than another program's file.
    is_more_than_a_slip = len(strangers) > 1 or any(isinstance(node.value, dict | list) for node in strangers)
    if is_more_than_a_slip and 2 * len(strangers) >= len(first):
        raise strangers[0].error(f"unknown key; {FOREIGN}")

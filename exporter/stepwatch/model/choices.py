"""The words that describe a job, with the spellings that people and frameworks use for them."""

import difflib
import re
import reprlib
import unicodedata
from collections.abc import Iterable

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 60, 1


def shown(value: object) -> str:
    """A user's value, short and with control characters escaped, for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a number of over 70 digits"
    return _BRIEF.repr(value)


def written(value: object) -> str:
    """A job key's value, as a config would have it."""
    return ("+".join(value) or "all") if isinstance(value, tuple) else str(value).lower()


def squashed(text: str) -> str:
    """What is left of a word without letter case and separators."""
    return re.sub(r"[\s_\-\u2010-\u2015]", "", unicodedata.normalize("NFKC", text[:200]).lower())


def nearest(word: str, names: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_spelling = {squashed(name): name for name in names}
    matches = difflib.get_close_matches(squashed(word), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[matches[0]] if matches else None


class Choice:
    """Canonical names, each with its aliases. Calling it gives a spelling's name, or raises ValueError."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self.names = tuple(aliases)
        self._names = {
            squashed(spelling): name
            for name, others in aliases.items()
            for spelling in (name, *others.split())
        }

    def __call__(self, value: object) -> str:
        spelling = squashed(value if isinstance(value, str) else shown(value))
        if spelling in self._names:
            return self._names[spelling]
        close = nearest(spelling, self._names)
        hint = f"; did you mean {self._names[close]}?" if close else ""
        raise ValueError(f"{shown(value)} is not one of {', '.join(self.names)}{hint}")


FRAMEWORK = Choice(
    {
        "single": "single_gpu",
        "ddp": "distributed_data_parallel multi_gpu",
        "fsdp1": "fully_sharded_data_parallel",
        "fsdp2": "fsdp fully_shard",
        "deepspeed": "ds zero",
        "megatron": "megatron_core megatron_lm mcore",
    }
)
SHARDING = Choice(
    {
        "no_shard": "zero0 stage0 none no off false ddp",
        "shard_optimizer": "zero1 stage1 zero_stage1",
        "shard_grad_op": "zero2 stage2 zero_stage2",
        "full_shard": "zero3 stage3 zero_stage3 full",
        "hybrid_shard": "hybrid hsdp",
        "hybrid_shard_grad_op": "hybrid_shard_zero2",
    }
)
HYBRID_SHARDINGS = ("hybrid_shard", "hybrid_shard_grad_op")
OFFLOAD = Choice(
    {"none": "no off false", "optimizer": "optim optimiser", "parameters": "param params", "all": "full both"}
)
PRECISION = Choice(
    {
        "fp32": "float32 32 32-true fp32-true tf32 no full",
        "bf16-mixed": "bf16 bfloat16 bfloat16-mixed mixed-bf16 amp-bf16 mixed",
        "bf16-true": "bfloat16-true pure-bf16 bf16-pure",
        "fp16-mixed": "fp16 float16 float16-mixed 16 16-mixed mixed-fp16 amp-fp16",
        "fp16-true": "float16-true 16-true pure-fp16",
    }
)
OPTIMIZER = Choice(
    {
        "adamw": "adamw_torch adamw_foreach adamw_hf",
        "adamw_fused": "fused_adamw adamw_torch_fused adamw_apex_fused adam_fused fused_adam",
        "adam": "",
        "adamw_8bit": "adam_8bit 8bit_adam 8bit_adamw adamw_bnb_8bit adamw_torch_8bit paged_adamw_8bit",
        "sgd": "",
        "sgd_momentum": "momentum sgdm sgd_nesterov",
        "lamb": "fused_lamb",
        "lion": "fused_lion lion_32bit",
        "adagrad": "",
        "rmsprop": "",
        "adafactor": "",
        "muon": "",
    }
)
BASE_WEIGHTS = Choice(
    {
        "fp32": "float32 32",
        "bf16": "bfloat16 fp16 float16 16 16bit",
        "int8": "8 8bit llm_int8",
        "nf4": "4 4bit fp4 qlora",
    }
)
CP_COMM_TYPE = Choice({"p2p": "ring", "a2a": "all_to_all ulysses"})
OBJECTIVE = Choice({"sft": "supervised pretraining pt", "dpo": ""})
LOSS = Choice({"standard": "default plain", "fused": "liger fused_linear cce", "chunked": "chunk"})
ATTENTION = Choice(
    {
        "sdpa": "scaled_dot_product_attention",
        "flash": "flash2 flash3 fa2 fa3 flash_attn flash_attention flash_attention_2 flash_attention_3",
        "eager": "math",
    }
)

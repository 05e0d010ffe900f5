"""A GPT of llm-foundry's shape under FSDP1, as an ordinary script: `foundry_job.py ROW_AS_JSON`."""

import json
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, ShardingStrategy
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

row, VOCABULARY = json.loads(sys.argv[1]), 50368
width, heads, layers, length, batch, accumulation = (
    int(row[key])
    for key in ("hidden", "heads", "layers", "sequence_length", "micro_batch_size", "gradient_accumulation")
)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix_out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        is_checkpointed = row["activation_checkpointing"] == "true"
        return checkpoint(self.compute, x, use_reentrant=False) if is_checkpointed else self.compute(x)

    def compute(self, x):
        query, key, value = (
            each.transpose(1, 2) for each in self.mix_in(x).unflatten(-1, (3, heads, -1)).unbind(2)
        )
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix_out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens):
        hidden = self.blocks(self.words(tokens) + self.positions.weight)
        return functional.linear(hidden, self.words.weight)


dist.init_process_group("nccl")
with torch.device("meta"):
    model = Gpt()
model = FullyShardedDataParallel(
    model,
    sharding_strategy=ShardingStrategy[row["sharding"]],
    auto_wrap_policy=ModuleWrapPolicy({Block}),
    mixed_precision=MixedPrecision(
        torch.bfloat16, torch.bfloat16 if row["fsdp_precision"] == "PURE" else torch.float32
    ),
    param_init_fn=lambda module: module.to_empty(device="cuda", recurse=False),
    device_id=0,
)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    for _ in range(accumulation):
        tokens = torch.randint(VOCABULARY, (batch, length), device="cuda")
        functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    model.clip_grad_norm_(1.0)
    optimizer.step()
    optimizer.zero_grad()

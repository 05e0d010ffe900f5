"""Megatron Core's GPT with recomputation, for 3 steps of 2 micro-batches: TENSOR PIPELINE."""

import os
import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

ROWS, LENGTH = 2, 64
tensor, pipeline = map(int, sys.argv[1:])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(tensor, pipeline)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=2,
    hidden_size=128,
    num_attention_heads=2,
    tensor_model_parallel_size=tensor,
    pipeline_model_parallel_size=pipeline,
    pipeline_dtype=torch.float32,
    deallocate_pipeline_outputs=True,  # backward then goes straight to autograd's engine
    recompute_granularity="full",
    recompute_method="uniform",
    recompute_num_layers=1,
)
ends = {
    "pre_process": parallel_state.is_pipeline_first_stage(),
    "post_process": parallel_state.is_pipeline_last_stage(),
}
model = GPTModel(config, get_gpt_layer_local_spec(), 256, LENGTH, **ends).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
tokens = torch.zeros(ROWS, LENGTH, dtype=torch.long, device="cuda")
mask = torch.zeros(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda")

for _ in range(3):
    get_forward_backward_func()(
        forward_step_func=lambda _, gpt: (
            gpt(tokens, tokens, mask, labels=tokens),
            lambda each: (each.mean(), {}),
        ),
        data_iterator=None,
        model=model,
        num_microbatches=2,
        seq_length=LENGTH,
        micro_batch_size=ROWS,
    )
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
dist.destroy_process_group()

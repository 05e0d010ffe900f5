"""Megatron Core's GPT with recomputation, for 3 steps of 2 micro-batches: TENSOR PIPELINE CHUNKS.

As in Megatron-LM's own loop, only the first chunk is given the tokens, and only the last the labels.
"""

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
tensor, pipeline, chunks = map(int, sys.argv[1:])
virtual = chunks if chunks > 1 else None
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(tensor, pipeline, virtual)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=4,
    hidden_size=128,
    num_attention_heads=2,
    tensor_model_parallel_size=tensor,
    pipeline_model_parallel_size=pipeline,
    virtual_pipeline_model_parallel_size=virtual,
    pipeline_dtype=torch.float32,
    deallocate_pipeline_outputs=True,  # backward then goes straight to autograd's engine
    recompute_granularity="full",
    recompute_method="uniform",
    recompute_num_layers=1,
)


def build(chunk):
    stage = chunk * pipeline + parallel_state.get_pipeline_model_parallel_rank()
    return GPTModel(
        config,
        get_gpt_layer_local_spec(),
        256,
        LENGTH,
        pre_process=stage == 0,
        post_process=stage == chunks * pipeline - 1,
        share_embeddings_and_output_weights=True,
        vp_stage=chunk if virtual else None,
    ).cuda()


def forward(_, gpt):
    fed, labels = tokens if gpt.pre_process else None, tokens if gpt.post_process else None
    return gpt(fed, fed, mask, labels=labels), lambda each: (each.mean(), {})


models = [build(chunk) for chunk in range(chunks)]
optimizer = torch.optim.AdamW(torch.nn.ModuleList(models).parameters(), fused=True)
tokens = torch.zeros(ROWS, LENGTH, dtype=torch.long, device="cuda")
mask = torch.zeros(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda")

for _ in range(3):
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=[None] * chunks,
        model=models,
        num_microbatches=2,
        seq_length=LENGTH,
        micro_batch_size=ROWS,
    )
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
dist.destroy_process_group()

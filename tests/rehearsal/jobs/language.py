"""A small Llama with a large vocabulary, under QLoRA or with Liger's kernels."""

import sys
import tempfile

import torch
from transformers import BitsAndBytesConfig, LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    vocab_size=16384, hidden_size=512, intermediate_size=2048, num_hidden_layers=2, num_attention_heads=8
)
if sys.argv[1] == "qlora":
    import bitsandbytes
    import peft

    with tempfile.TemporaryDirectory() as folder:
        LlamaForCausalLM(config).save_pretrained(folder)
        four_bits = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
        model = LlamaForCausalLM.from_pretrained(
            folder, quantization_config=four_bits, dtype=torch.bfloat16, device_map={"": 0}
        )
    model = peft.get_peft_model(model, peft.LoraConfig(r=64, target_modules="all-linear"))
    optimizer = bitsandbytes.optim.AdamW8bit([each for each in model.parameters() if each.requires_grad])
else:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama()
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters())

model.train()
while True:
    tokens = torch.randint(config.vocab_size, (4, 2048)).cuda()
    model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

"""Fine-tunes a pretrained language model: NAME WAY [CACHE]."""

import sys

import torch
import transformers

name, way, cache = (*sys.argv[1:], None)[:3]
options = {"cache_dir": cache}
tokens = torch.randint(100, (2, 64))
if way == "tokenized":
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    tokens = tokenizer(["the cat sat " * 20] * 2, return_tensors="pt").input_ids
    assert tokens.shape[1] >= 60
elif way == "placed":
    options |= {"dtype": torch.bfloat16, "device_map": "auto"}
elif way == "qlora":
    packing = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    options |= {"quantization_config": packing, "device_map": {"": 0}}
elif way == "zero3":
    import deepspeed

    deepspeed.init_distributed()
    zero = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": True}, "zero_optimization": {"stage": 3}}
    told = transformers.integrations.HfDeepSpeedConfig(zero)

model = transformers.AutoModelForCausalLM.from_pretrained(name, **options).train()
if way in ("qlora", "packed"):
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
if way == "zero3":
    model = optimizer = deepspeed.initialize(model=model, optimizer=optimizer, config=zero)[0]
else:
    model.cuda()
tokens = tokens.cuda()
while True:
    loss = model(input_ids=tokens, labels=tokens).loss
    model.backward(loss) if way == "zero3" else loss.backward()
    optimizer.step()
    optimizer.zero_grad()

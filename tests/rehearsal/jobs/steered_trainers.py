"""Hugging Face's and TRL's trainers on tiny models. It sends what each model was fed to the given port."""

import json
import socket
import sys

import torch
import transformers
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<pad>", "<eos>", *(f"w{number}" for number in range(254))]
SIZES = {
    "vocab_size": len(WORDS),
    "pad_token_id": 0,
    "eos_token_id": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
COMMON = {
    "max_steps": 2,
    "per_device_train_batch_size": 4,
    "report_to": [],
    "save_strategy": "no",
    "logging_steps": 1,
}
seen = {}


def make_tokenizer():
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def make_model(name=None):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))

    def note(module, _, given):
        if module.training and torch.is_grad_enabled():
            fed = {
                "shape": given["hidden_states"].shape[:2],
                "is_masked": given["attention_mask"] is not None,
            }
            seen.setdefault(name, []).append(fed)

    model.model.layers[0].self_attn.register_forward_pre_hook(note, with_kwargs=True)
    return model


def texts(lengths, *columns):
    return Dataset.from_dict(
        {name: [" ".join(WORDS[2 : 2 + each]) + " " for each in lengths] for name in columns}
    )


def plain(name, lengths):
    trainer = transformers.Trainer(
        make_model(name),
        transformers.TrainingArguments(name, fp16=True, **COMMON),
        transformers.DataCollatorForLanguageModeling(make_tokenizer(), mlm=False),
        [{"input_ids": list(range(2, 2 + length))} for length in lengths],
    )
    trainer.train()
    seen[f"{name}_updates"] = trainer.lr_scheduler.last_epoch  # it stands still when an update is skipped


def dpo():
    pairs = texts([2, 3, 4, 5], "prompt", "chosen", "rejected")
    settings = trl.DPOConfig("dpo", gradient_checkpointing=False, **COMMON)
    trl.DPOTrainer(
        make_model("dpo"), make_model(), settings, train_dataset=pairs, processing_class=make_tokenizer()
    ).train()


def grpo():
    def reward(completion_ids, **_):
        seen.setdefault("completions", []).extend(completion_ids)
        return [float(place) for place in range(len(completion_ids))]

    settings = trl.GRPOConfig("grpo", num_generations=2, max_completion_length=8, top_p=0.9, **COMMON)
    prompts = texts([2, 3, 4, 5], "prompt")
    trl.GRPOTrainer(
        make_model("grpo"), reward, settings, train_dataset=prompts, processing_class=make_tokenizer()
    ).train()


def experts():
    config = transformers.MixtralConfig(num_local_experts=8, experts_implementation="eager", **SIZES)
    model, loads = transformers.MixtralForCausalLM(config).cuda(), seen.setdefault("loads", [])
    model.model.layers[0].mlp.experts.act_fn.register_forward_pre_hook(
        lambda _, given: loads.append(len(given[0]))
    )
    tokens = torch.randint(2, len(WORDS), (2, 16), device="cuda")
    model(tokens, labels=tokens).loss.backward()


plain("padded", [3, 4, 5, 6])
plain("full", [6, 6, 6, 6])
dpo()
grpo()
experts()
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps(seen).encode())

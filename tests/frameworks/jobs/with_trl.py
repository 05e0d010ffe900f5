"""TRL's trainers, each in a process of its own and under its own name. Each prints what its model was fed."""

import json
import multiprocessing
import os

import torch
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOTrainer, GRPOTrainer, SFTTrainer

STEPS = 3
WORDS = ["<pad>", "<eos>", *"abcdefghijklmn"]
COMMON = {
    "use_cpu": True,
    "bf16": False,
    "max_steps": STEPS,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 2,
    "report_to": [],
    "save_strategy": "no",
    "disable_tqdm": True,
}


def make_tokenizer():
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def make_model():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, **sizes))


def texts(*columns):
    rows = range(32)
    return Dataset.from_dict(
        {name: [" ".join(WORDS[2 : 4 + row % 7]) + " " for row in rows] for name in columns}
    )


def sft(model, **shared):
    return SFTTrainer(model, trl.SFTConfig("sft", **COMMON), train_dataset=texts("text"), **shared)


def dpo(model, **shared):
    pairs = texts("prompt", "chosen", "rejected")
    return DPOTrainer(model, make_model(), trl.DPOConfig("dpo", **COMMON), train_dataset=pairs, **shared)


def grpo(model, **shared):
    def reward(completions, **_):
        return [float(len(completion)) for completion in completions]

    settings = trl.GRPOConfig("grpo", num_generations=2, max_completion_length=8, **COMMON)
    return GRPOTrainer(model, reward, settings, train_dataset=texts("prompt"), **shared)


def train(make_trainer):
    model, fed = make_model(), []

    def note(module, inputs):
        if module.training and torch.is_grad_enabled():
            fed.append(inputs[0].shape)

    model.get_input_embeddings().register_forward_pre_hook(note)
    make_trainer(model, processing_class=make_tokenizer()).train()
    counts = {
        "steps": STEPS,
        "samples": sum(rows for rows, _ in fed),
        "tokens": sum(map(torch.Size.numel, fed)),
    }
    facts = {"job": make_trainer.__name__, "counts": counts, "parameters": model.num_parameters()}
    print("\nFACTS", json.dumps(facts), flush=True)


for trainer in (sft, dpo, grpo):
    os.environ["STEPWATCH_JOB"] = trainer.__name__
    process = multiprocessing.get_context("fork").Process(target=train, args=[trainer])
    process.start()
    process.join()
    assert process.exitcode == 0, trainer.__name__

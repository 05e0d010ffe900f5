"""The ways to run out of a 24 GB card's memory, by name."""

import io
import sys
import tempfile

import torch
from torch import nn

WIDTH = 8192  # so that a row takes 32.8 kB, and a layer 268 MB
kind = sys.argv[1]


def net(layers):
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(layers)))


def rows(gigabytes):
    return torch.empty(int(gigabytes * 1e9 / 4 / WIDTH), WIDTH, device="cuda")


def train(model, batches, keep=lambda _: None, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for batch in batches:
        output = model(batch)
        output.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        keep(output)
    return model


def evaluate(batches, has_gradients=False):
    model = train(net(2), [rows(0.1)] * 8).eval()
    with torch.set_grad_enabled(has_gradients):
        return [model(batch) for batch in batches]


def trainer():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8, "num_hidden_layers": 2}
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(vocab_size=64000, use_cache=False, **sizes))
    data = [dict.fromkeys(("input_ids", "labels"), torch.ones(1024, dtype=torch.long))] * 400
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=12,
            eval_strategy="steps",
            eval_steps=10,
            report_to=[],
            per_device_train_batch_size=4,
            per_device_eval_batch_size=4,
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        Trainer(model, arguments, train_dataset=data, eval_dataset=data, compute_metrics=lambda _: {}).train()


def resume(gigabytes, assign=False):
    """The weights take 2.1 GB."""
    model = net(8)
    with torch.serialization.skip_data():
        torch.save({"model": model.state_dict()}, file := io.BytesIO())
    with torch.serialization.skip_data():
        checkpoint = torch.load(io.BytesIO(file.getvalue()), map_location="cuda")  # the loading
    model.load_state_dict(checkpoint["model"], assign=assign)
    train(model, [rows(gigabytes)] * 3)


def leak(after):
    kept, steps = [], iter(range(10**6))
    train(net(2), [rows(0.134217728)] * 1000, lambda output: next(steps) >= after and kept.append(output))


{
    "trainer": trainer,
    "evaluation": lambda: evaluate([rows(1)] * 50),
    "gradients": lambda: evaluate([rows(1)] * 50, has_gradients=True),
    "evaluation_batch": lambda: evaluate([rows(9)] * 2),
    "leak": lambda: leak(0),
    "late_leak": lambda: leak(200),
    "long_batch": lambda: train(net(4), map(rows, [1, 1.2, 0.8, 1.1, 0.9, 1, 1.3, 0.7, 5])),
    "growing_batches": lambda: train(net(4), (rows(number / 4) for number in range(1, 40))),
    "resume": lambda: resume(1.8),
    "resume_in_place": lambda: resume(4, assign=True),
    "too_large": lambda: train(net(8), [rows(4)]),
}[kind]()

"""What every framework's script trains: a tiny Llama with known delays."""

import contextlib
import json
import os
import time
from collections import Counter

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.support.flight_recorder import recorded_bytes

STEPS, ACCUMULATION, BATCH, LENGTH, RANKS = 3, 2, 3, 8, 2
PAUSE_AFTER_STEP = 2  # to evaluate and save
# Seconds each time. Their totals differ, so that two phases cannot be swapped unnoticed.
DELAYS = {
    "data": 0.2,
    "forward": 0.3,
    "backward": 0.4,
    "optimizer": 1.0,
    "checkpoint": 0.6,
    "evaluation": 0.9,
}

seconds = Counter()
seconds_with_work = Counter()
_pending = set()


def delay(phase):
    started = time.perf_counter()
    time.sleep(DELAYS[phase])
    seconds[phase] += time.perf_counter() - started


@contextlib.contextmanager
def stopwatch(phase):
    """Saving and evaluating do much work of their own, so the whole of each is timed."""
    _pending.add(phase)
    started = time.perf_counter()
    yield
    seconds[phase] += time.perf_counter() - started
    _pending.discard(phase)


def with_work(phase, call, *args, **options):
    """Times a delay together with the work around it, where a busy machine can make that work count."""
    started = time.perf_counter()
    result = call(*args, **options)
    seconds_with_work[phase] += time.perf_counter() - started
    return result


def delay_if_pending(phase):
    if phase in _pending:
        _pending.remove(phase)
        time.sleep(DELAYS[phase])


def _delay_forward_and_backward(module, inputs, output):
    if not module.training:
        delay_if_pending("evaluation")
        return
    delay("forward")
    output.register_hook(lambda gradient: delay("backward"))


def make_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **sizes))
    model.model.norm.register_forward_hook(_delay_forward_and_backward)
    model.model.norm.register_state_dict_pre_hook(lambda *_: delay_if_pending("checkpoint"))
    return model.train()


class SlowAdamW(torch.optim.AdamW):
    def step(self, closure=None):
        loss = super().step(closure)
        delay("optimizer")
        return loss


class Rows(torch.utils.data.Dataset):
    def __init__(self, batches, slow=False):
        self.rows, self.slow, self.fetched = torch.randint(64, (batches * BATCH, LENGTH)), slow, 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if self.slow and self.fetched % BATCH == 0:
            delay("data")
        self.fetched += 1
        return {"input_ids": self.rows[index], "labels": self.rows[index]}


def training_rows(ranks=RANKS):
    return Rows(STEPS * ACCUMULATION * ranks, slow=True)


def loader(rows):
    return torch.utils.data.DataLoader(rows, batch_size=BATCH)


def report(model, optimizer=None):
    """Prints what is known of the run, and what stepwatch reads from the model as the framework left it."""
    from tests.support.described import describe_job

    facts = {"rank": torch.distributed.get_rank(), "seconds": seconds, "bytes": recorded_bytes()}
    facts["seconds_with_work"] = {**seconds, **seconds_with_work}
    facts["described"] = describe_job(model, optimizer)
    os.write(1, f"\nFACTS {json.dumps(facts)}\n".encode())  # one write, as the ranks share a pipe

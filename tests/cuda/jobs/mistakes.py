"""Small jobs with an everyday mistake, and their fixed or innocent forms: `mistakes.py FUNCTION OPTIONS`."""

import contextlib
import ctypes
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

RANK, NAME = int(os.environ["RANK"]), os.environ["STEPWATCH_JOB"]


def gpu_work(seconds):
    work = ctypes.CDLL("libcuda.so.1").standin_work
    work.argtypes = ctypes.c_void_p, ctypes.c_double
    work(None, seconds)


class Net(nn.Embedding):
    def __init__(self, act=lambda tokens: time.sleep(0.02), **options):
        super().__init__(100, 8, **options)
        self.act = act

    def forward(self, tokens, attention_mask=None):
        self.act(tokens)
        return super().forward(tokens).square().mean()


def tokens():
    return torch.randint(100, (4, 16))


def train(model, work, steps=30, rate=lambda step: 1, after=lambda step: None):
    """Prints the time of a step after the warm-up. `work` gives a loss, unless it has run backward itself."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    for step in range(steps + 1):
        if step in (5, steps) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        if step == 5:
            began = time.perf_counter()
        if step < steps:
            if (loss := work(step)) is not None:
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            after(step)
    facts = {"name": NAME, "step": (time.perf_counter() - began) / (steps - 5)}
    print(f"FACTS {json.dumps(facts)}\n", end="", flush=True)


def on_cpu(variables=None, rates=(1,)):
    os.environ.update(variables or {})
    model = Net()
    train(model, lambda _: model(tokens()), 60, lambda step: rates[min(step, len(rates) - 1)])


def recompiles(changes="shape", dynamic=False, every=3, limit=64):
    def slow_compiler(graph, inputs):
        time.sleep(0.3)
        return lambda *arguments: time.sleep(0.05) or graph(*arguments)

    torch._dynamo.config.recompile_limit = limit
    model = nn.Embedding(100, 8)
    compiled = torch.compile(
        lambda x, mode: model(x).sum() * len(mode), backend=slow_compiler, dynamic=dynamic
    )

    def work(step):
        length = 8 + step // every * (changes == "shape")
        return compiled(torch.randint(100, (2, length)), f"secret{step // 3 * (changes == 'text')}")

    train(model, work)


def replicas(data="sharded", exchange="ddp"):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    net, rows = Net(), torch.randint(100, (480, 17))
    model = DistributedDataParallel(net) if exchange in ("ddp", "bypassed") else net
    sampler = DistributedSampler(rows) if data == "sharded" else None
    batches = iter(DataLoader(rows, 8, shuffle=sampler is None, sampler=sampler))

    def work(step):
        batch = rows[:8] if data == "constant" else next(batches)
        loss = (net if exchange == "bypassed" else model)(batch[:, :-1])
        loss.backward()
        if exchange == "by_hand":
            dist.all_reduce(net.weight.grad)
        dist.all_reduce(loss.detach())

    def average(step):
        if exchange == "local_sgd" and step % 28 == 27:
            dist.all_reduce(net.weight.data)

    if exchange == "split":
        net.act = lambda batch: time.sleep(0.02) or dist.all_reduce(torch.ones(8))
    train(model, work, after=average)


def placed(device="own", stray=False, same_batches=False):
    torch.cuda.set_device(RANK if device == "own" else 0)
    dist.init_process_group("gloo")
    torch.manual_seed(0 if same_batches else RANK)
    model = Net(lambda _: gpu_work(0.03), device="cuda")
    model.kept = torch.empty(2**28, device="cuda:0") if stray else None
    train(model, lambda _: model(tokens().cuda()[:, 1:]), after=lambda _: dist.all_reduce(torch.ones(800)))


def accumulates(fixed=False):
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl")
    net = nn.Sequential(nn.Linear(32768, 32768, bias=False, device="cuda"))
    model, inputs = DistributedDataParallel(net), torch.empty(2048, 32768, device="cuda")

    def work(step):
        for micro in range(4):
            quiet = model.no_sync if micro < 3 else contextlib.nullcontext
            with quiet() if fixed else contextlib.nullcontext():
                loss = model(inputs).mean()
                with quiet():
                    loss.backward()

    train(model, work, 20)


def padded(length=512, call="keyword"):
    model = Net(lambda rows: gpu_work(rows.numel() * 1e-5), device="cuda")

    def work(step):
        mask = (torch.arange(length) < torch.randint(24, 49, (128, 1))).long()
        ids, mask = (each.pin_memory().cuda(non_blocking=True) for each in (mask * 7, mask))
        return model(ids, attention_mask=mask) if call == "keyword" else model(ids, mask)

    train(model, work, 16)


def in_fp32(cure=None):
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16, "vocab_size": 8000}
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **shape)).train()
        ids = torch.zeros(32, 1024, dtype=torch.long)
    if cure == "tf32":
        torch.set_float32_matmul_precision("high")
    if cure == "autocast":  # inside the model's call
        model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)
    train(model, lambda _: model(input_ids=ids, labels=ids, use_cache=False).loss, 16)


def launching(batch=4):
    model = Net(lambda rows: (gpu_work(len(rows) * 0.002), time.sleep(0.04)), device="cuda")
    rows = torch.zeros(batch, 4096, dtype=torch.long, device="cuda")
    train(model, lambda _: model(rows), 50)


globals()[sys.argv[1]](**json.loads(sys.argv[2]))
if dist.is_initialized():
    dist.destroy_process_group()

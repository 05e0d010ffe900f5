"""Reads values on the GPU as scripts do, as rank 0 of 4, and sends what it saw to the given port."""

import json
import math
import socket
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from stepwatch.rehearsal.inside.values import interception


def integer_work(device):
    lengths = torch.tensor([5, 3, 8], device=device)
    mask = torch.arange(8, device=device) < lengths[:, None]
    positions = (mask.long().cumsum(-1) - 1).masked_fill_(~mask, 1)
    ids = torch.arange(200_000).to(device) % 7  # more than the stand-in copies
    parts = torch.empty(4, dtype=torch.int32, device=device)
    parts[:2], parts[2:] = 3, lengths[:2]
    wide = torch.zeros(4096, 128, device=device).int().scatter(1, ids[:4096, None], 1).bool()
    results = {
        "positions": positions,
        "packed": (torch.diff(positions, prepend=positions[:, :1] - 1) != 1).cumsum(-1).cummax(-1).values,
        "masked": positions[mask],
        "nonzero": mask.nonzero(),
        "unique": torch.stack(ids.unique(return_counts=True)),
        "repeated": torch.repeat_interleave(lengths),
        "counts": torch.bincount(ids),
        "last": ids.cpu()[-3:],
        "parts": parts,
        "wide": wide.sum(0),
        "mean": mask.float().sum() / 4,
        "halves": lengths / 2,
        "powers": 2**lengths,
        "among": torch.isin(3, lengths),
        "bytes": lengths.view(torch.int32),
        "order": lengths.argsort(descending=True),
    }
    return {"equal": lengths.equal(lengths + 1)} | {
        name: [str(result.dtype), result.tolist()] for name, result in results.items()
    }


def collectives():
    own = torch.tensor([3, 5], device="cuda")
    total, most, on_cpu, gathered = own.clone(), own.clone(), own.cpu(), own.new_empty(8)
    listed, part, exchanged = [own.new_empty(2) for _ in range(4)], own.new_empty(2), own.new_empty(4)
    dist.all_reduce(total)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    dist.all_reduce(on_cpu)
    dist.all_gather_into_tensor(gathered, own)
    dist.all_gather(listed, own)
    dist.reduce_scatter_tensor(part, gathered)
    dist.all_to_all_single(exchanged, gathered[:4])
    dist.gather_single(own, at_root := own.new_empty(8), dst=0)
    results = total, most, on_cpu, gathered, torch.cat(listed), part, exchanged, at_root
    return [result.tolist() for result in results]


def leave_nans_behind():
    [torch.full((size,), math.nan).cuda() for size in (1, 16, 1024) for _ in range(200)]


def scaled_update():
    model = nn.Linear(16, 16).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=256)
    leave_nans_behind()
    loss = model(torch.ones(4, 16, device="cuda")).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)
    scaler.step(optimizer)
    scaler.update()
    logged = [loss.item(), norm.item()]  # a number
    logged += [float(loss), *loss.view(1).tolist()]
    return {"logged": logged, "scale": scaler.get_scale(), "states": len(optimizer.state)}


def recomputed_draws():
    draws = []

    def forward(inputs):
        draws.append(torch.randint(1 << 30, (), device="cuda").item())
        return inputs.sin().sin()

    before = torch.get_rng_state()
    for _ in range(2):
        checkpoint(
            forward, torch.ones(3, device="cuda", requires_grad=True), use_reentrant=True
        ).sum().backward()
    return {"draws": draws, "cpu_is_untouched": before.equal(torch.get_rng_state())}


def guesses():
    scores = nn.Linear(8, 8).cuda()(torch.ones(64, 8, device="cuda"))
    for _ in range(3):
        loads = scores.topk(2).indices.flatten().bincount().tolist()  # a choice
    bool(scores.max() > 3)  # a flag
    for number in range(9):
        exec(compile("bool(scores.max() > 3)", f"more{number}.py", "exec"))
    return loads


def kept_within_capacity():
    """As Megatron drops the tokens that an expert has no room for."""
    scores = nn.Linear(8, 128).cuda()(torch.ones(4096, 8, device="cuda"))
    best = scores.topk(2)
    routed = torch.zeros_like(scores).scatter(1, best.indices, best.values)
    has_room = torch.zeros_like(scores).scatter(0, routed.topk(80, dim=0).indices, 1).bool()
    return (has_room & routed.bool()).sum(0).tolist()


def requests():
    """In blocks, of a model with tied weights, whose gradients autograd adds in place."""
    embedding, layer = nn.Embedding(512, 64), nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    weights = nn.ModuleList([embedding, layer]).cuda().parameters()
    optimizer = torch.optim.AdamW(weights)
    start = len(torch.cuda.memory._snapshot()["device_traces"][0])
    tokens = torch.randint(512, (4, 128), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        hidden = layer(embedding(tokens) * 2 ** torch.arange(64, device="cuda"))
        logits = (hidden + hidden[:, :1] + hidden[0]) @ embedding.weight.T
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    trace = torch.cuda.memory._snapshot()["device_traces"][0][start:]
    signs = {"alloc": 1, "free_requested": -1}
    return [
        signs[each["action"]] * math.ceil(each["size"] / 512) for each in trace if each["action"] in signs
    ]


dist.init_process_group("cpu:gloo,cuda:nccl")
seen = {
    "integer_work": [integer_work("cuda"), integer_work("cpu")],
    "collectives": collectives(),
    "update": scaled_update(),
    "random": recomputed_draws(),
    "loads": guesses(),
    "kept": kept_within_capacity(),
}
requests()  # cuBLAS takes its workspaces once
seen["requests"] = [requests()]
for library in interception._libraries:
    library._destroy()
seen["requests"].append(requests())
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps(seen).encode())

"""Scripts that must give the same result bare and watched: cpu or cuda. A new case is one line in a table.

Each case runs in a process of its own, and what it returns, raises and warns is printed. On a GPU, so are
the allocator's figures and the calls that reached CUDA.
"""

import contextlib
import copy
import gc
import hashlib
import inspect
import io
import itertools
import json
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
import warnings

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from tests.support.toy_model import batch, loader, report

graphs = []


def backend(graph, inputs):
    graphs.append(graph.code)
    return graph.forward


def compiled(subject, **options):
    return torch.compile(subject, backend=backend, **options)


def net():
    return nn.Sequential(nn.Embedding(32, 8), nn.Dropout(), nn.Linear(8, 1))


class Broken(nn.Sequential):
    def forward(self, tokens):
        hidden = self[0](tokens)
        torch._dynamo.graph_break()
        return self[2](self[1](hidden))


def plus_one(function):
    return lambda x: function(x) + 1


def hooked(model):
    model[0].register_forward_hook(lambda module, inputs, output: output * 2)
    return model


def trained(wrap=lambda model: model, update=lambda step: step):
    model, losses, file = net(), [], io.BytesIO()
    saved = copy.deepcopy(model)
    optimizer, forward = torch.optim.AdamW(model.parameters()), wrap(model)
    step = update(lambda: optimizer.step())
    for tokens in loader(3):
        loss = forward(tokens).sum()
        loss.backward()
        step()
        losses.append(loss.item().hex())
    saved(batch())
    torch.save([saved, optimizer, torch.save], file)
    return losses, hashlib.sha256(file.getvalue()).hexdigest()


def profiled_modules():
    with torch.profiler.profile(with_stack=True) as profile:
        trained()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        names = [event.get("name", "") for event in json.load(open(file.name))["traceEvents"]]  # noqa: SIM115
    return sorted(name for name in names if name.startswith(("nn.Module", "aten::")))


def seen_by(mode, method):
    calls = []

    def note(self, function, types, args=(), kwargs=None):
        calls.append(getattr(function, "__name__", ""))
        return function(*args, **kwargs or {})

    with type("Mode", (mode,), {method: note})():
        trained()
    return calls


def backward_of(model):
    return lambda tokens: torch.autograd.grad(model(tokens).sum(), list(model.parameters()))


def through_super():
    class Group(dist.ProcessGroup):
        def all_gather_single(self, *args):
            return super().all_gather_single(*args)

    return Group(0, 1).all_gather_single(torch.ones(1), torch.ones(1))


class Masked(nn.Sequential):
    def forward(self, tokens, attention_mask):
        return super().forward(tokens)


def checked(device="cpu"):
    """Long enough for each check, on batches that are views."""
    model = Masked(*net()).to(device)
    optimizer, losses = torch.optim.SGD(model.parameters()), []
    for _ in range(14):
        tokens = batch().to(device)[:, 1:]
        losses.append(model(tokens, tokens).sum())
        losses[-1].backward()
        optimizer.step()
    values = [loss.item().hex() for loss in losses if loss.is_cpu]
    return values, torch.rand(1).item(), torch.cuda.is_initialized()


def recompiled():
    return trained(
        lambda model: lambda x: compiled(model, dynamic=False)(x.repeat(1, len(graphs) + 1)),
    )


def collected():
    gc.collect()
    cycle = []
    cycle.append(cycle)
    del cycle
    return gc.collect(generation=2), pickle.loads(pickle.dumps(gc.collect)) is gc.collect


def epochs(**options):
    model, losses = nn.Linear(2, 1), []
    optimizer, rows = torch.optim.SGD(model.parameters()), DataLoader(torch.randn(6, 2), 2, True, **options)
    for row in itertools.chain(rows, rows, rows):
        (loss := model(row).sum()).backward()
        optimizer.step()
        losses.append(loss.item().hex())
    return losses


CPU = {
    "eager": trained,
    "checked": checked,
    "recompiled": recompiled,
    "compiled module": lambda: trained(lambda model: compiled(model, fullgraph=True)),
    "compiled function": lambda: trained(lambda model: compiled(lambda x: model(x) * 2, fullgraph=True)),
    "compiled in place": lambda: trained(lambda model: model.compile(backend=backend) or model),
    "compiled with hooks": lambda: trained(lambda model: compiled(hooked(model), fullgraph=True)),
    "compiled with breaks": lambda: trained(lambda model: compiled(Broken(*model))),
    "compiled optimizer": lambda: trained(update=compiled),
    "compiled twice": lambda: trained(lambda model: compiled(compiled(lambda x: model(x).sin()))),
    "compiled inside compiled": lambda: trained(lambda model: compiled(plus_one(compiled(model.forward)))),
    "compiled, then disabled": lambda: trained(lambda m: torch.compiler.disable(compiled(lambda x: m(x)))),
    "disabled inside compiled": lambda: trained(
        lambda model: compiled(plus_one(torch.compiler.disable(model)))
    ),
    "compiled signature": lambda: (str(inspect.signature(f := compiled(hooked))), f.__wrapped__ is hooked),
    "compiled around a collection": lambda: trained(lambda m: compiled(lambda x: (gc.collect(), m(x))[1])),
    "a collection": collected,
    "epochs": lambda: (epochs(), epochs(num_workers=1), epochs(num_workers=1, persistent_workers=True)),
    "jit.trace": lambda: (
        torch.jit.trace(net().eval(), batch()).code,
        trained(lambda m: torch.jit.trace(m.eval(), batch())),
    ),
    "jit.trace in training": lambda: str(torch.jit.trace(net(), batch(), check_trace=False).inlined_graph),
    "jit.script": lambda: (torch.jit.script(net()).code, trained(torch.jit.script)),
    "jit.freeze": lambda: torch.jit.freeze(torch.jit.script(net().eval()))(batch()).tolist(),
    "symbolic_trace": lambda: torch.fx.symbolic_trace(net()).code,
    "make_fx": lambda: make_fx(backward_of(net()))(batch()).code,
    "make_fx with symbols": lambda: (
        make_fx(net(), tracing_mode="symbolic", _allow_non_fake_inputs=True)(batch()).code
    ),
    "export": lambda: (
        torch.export.export(
            net(), (batch(),), dynamic_shapes=[{0: torch.export.Dim("rows")}]
        ).graph_module.code
    ),
    "strict export": lambda: torch.export.export(hooked(net()), (batch(),), strict=True).graph_module.code,
    "vmap": lambda: torch.vmap(net().eval())(batch()).tolist(),
    "profiler": profiled_modules,
    "function mode": lambda: seen_by(TorchFunctionMode, "__torch_function__"),
    "dispatch mode": lambda: seen_by(TorchDispatchMode, "__torch_dispatch__"),
    "nested tensor": lambda: (
        nn.Linear(2, 1)(torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)])).is_nested
    ),
    "attributes of a module": lambda: dir(net()),
    "a process group in Python": through_super,
}


def layers():
    return nn.Sequential(*(nn.Linear(2048, 2048, device="cuda") for _ in range(4)))


def ddp(model, **options):
    return nn.parallel.DistributedDataParallel(model, **options)


def fsdp2(model):
    return [fsdp.fully_shard(part) for part in (*model, model)][-1]


def gathers():
    # Until its watchdog next looks, NCCL holds DDP's first bucket, which would leave the peak to chance.
    dist.group.WORLD._wait_for_pending_works()
    for _ in range(24):
        whole = torch.empty(4, 2**28, device="cuda", dtype=torch.uint8)
        dist.all_gather_single(whole, whole[:1], async_op=True).wait()


def on_gpu(wrap=lambda model: model, between=lambda: None, scaled=False, fused=True):
    model, scaler = wrap(layers()), torch.amp.GradScaler(enabled=scaled)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    inputs = torch.empty(8192, 2048, device="cuda")
    for _ in range(8):
        loss = model(inputs).sum()
        between()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        # NCCL's watchdog holds a collective's tensors until its next round, so a peak would vary with load.
        for group in list(dist.distributed_c10d._world.pg_map):
            group._wait_for_pending_works()


def captured(during=lambda: None):
    model, inputs, graph = layers(), torch.empty(8192, 2048, device="cuda"), torch.cuda.CUDAGraph()
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        model(inputs).sum().backward()
        optimizer.step()

    step()
    with torch.cuda.graph(graph):
        step(), during(), step()
    graph.replay()


def with_nccl_timing():
    os.environ["TORCH_NCCL_ENABLE_TIMING"] = "1"
    on_gpu(lambda model: ddp(model, process_group=dist.new_group()))


def with_side_stream(model):
    side = torch.cuda.Stream()

    def forward(inputs):
        side.wait_event(torch.cuda.current_stream().record_event())
        torch.cuda.synchronize()
        return model(inputs)

    model.compiled = compiled(forward)
    return type("Caller", (nn.Sequential,), {"forward": lambda self, inputs: self[0].compiled(inputs)})(model)


def forked_collection():
    (child := multiprocessing.get_context("fork").Process(target=gc.collect)).start()
    child.join()


def reload():
    torch.save({"weight": torch.empty(2**16, device="cuda")}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    torch.utils.swap_tensors(loaded["weight"], torch.empty(4, device="cuda"))  # it refuses weak references
    del loaded
    torch.cuda.empty_cache()


def evaluate():
    model, inputs = layers(), torch.empty(64, 2048, device="cuda")
    with torch.no_grad():
        return [model(inputs) for _ in range(10)]


CUDA = {
    "one GPU": on_gpu,
    "checked": lambda: checked("cuda"),
    "ddp": lambda: on_gpu(ddp),
    "ddp with a static graph": lambda: on_gpu(lambda model: ddp(model, static_graph=True)),
    "ddp with NCCL's timing": with_nccl_timing,
    "fsdp1": lambda: on_gpu(fsdp.FullyShardedDataParallel),
    "fsdp2": lambda: on_gpu(fsdp2),
    "asynchronous gathers": lambda: on_gpu(ddp, gathers),
    "loss scaling": lambda: on_gpu(scaled=True, fused=False),
    "compiled, with streams": lambda: on_gpu(lambda model: with_side_stream(fsdp2(model))),
    "collections": lambda: on_gpu(between=gc.collect),
    "loading, and emptying the cache": lambda: on_gpu(between=reload),
    "evaluation": lambda: (on_gpu(), evaluate())[0],
    "a forked collection": lambda: on_gpu(between=forked_collection),
    "a host that stands still": lambda: (
        on_gpu(between=lambda: threading.Event().wait(0.2)) or threading.Event().wait(2)
    ),
    "a graph": lambda: captured(gc.collect),
    "a slow capture": lambda: captured(lambda: threading.Event().wait(2)),
}


@contextlib.contextmanager
def second_gpu(facts):
    """Not the first, on which any thread would make a context by accident."""
    from tests.support import toy_gpu

    torch.cuda.set_device(1)
    toy_gpu.join_world()
    yield
    facts["calls"] = toy_gpu.calls_so_far()
    # NCCL's watchdog keeps the last collective's tensors for a while, watched or not.
    torch.cuda.synchronize()
    dist.destroy_process_group()
    gc.collect()
    stats = torch.cuda.memory_stats()
    facts["memory"] = {
        key: stats[key] for key in stats if key.startswith(("allocated_bytes.all", "reserved_bytes.all"))
    }
    facts["next_stream"] = torch.cuda.Stream().stream_id


def run(name, case, device):
    os.environ["STEPWATCH_JOB"], facts = name, {}
    torch.manual_seed(0)
    gc.collect()
    with (
        warnings.catch_warnings(record=True) as warned,
        second_gpu(facts) if device == "cuda" else contextlib.nullcontext(),
    ):
        try:
            facts["result"] = case()
        except Exception as error:
            facts["raised"] = type(error).__name__ if "TRAINER_PYTHON" in os.environ else repr(error)
    report(name=name, graphs=graphs, warned=[str(each.message) for each in warned], **facts)


if __name__ == "__main__":
    device = sys.argv[1]
    gc.freeze()
    for name, case in {"cpu": CPU, "cuda": CUDA}[device].items():
        process = multiprocessing.get_context("fork").Process(target=run, args=(name, case, device))
        process.start()
        process.join()
        assert process.exitcode == 0, name

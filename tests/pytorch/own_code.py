"""A script that overrides all that it can, and counts each call of its own code. The argument is a device."""

import collections
import os
import sys
from collections.abc import Mapping

import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.toy_model import report

calls, device = collections.Counter(), sys.argv[1]


def counting(base, methods="", properties=""):
    """A subclass that behaves as `base` does."""

    def method(name):
        def call(*args, **kwargs):
            calls[f"{base.__name__}.{name}"] += 1
            if not hasattr(base, name) and name == "__getattr__":
                raise AttributeError(args[1])
            return getattr(base, name, lambda self: True)(*args, **kwargs)

        return call

    def attribute(name):
        def get(self):
            calls[f"{base.__name__}.{name}"] += 1
            return type(self) if name == "__class__" else getattr(base, name).__get__(self)

        return property(get)

    members = {name: method(name) for name in methods.split()}
    return type(base.__name__, (base,), members | {name: attribute(name) for name in properties.split()})


PROTOCOLS = "__getattr__ __bool__ __eq__ __hash__"
WALKS = "parameters named_parameters modules named_modules children"
Embedding = counting(nn.Embedding, f"{PROTOCOLS} {WALKS} __getattribute__", "__class__")
Adam, Proxy = counting(torch.optim.Adam, PROTOCOLS), counting(object, PROTOCOLS, "__class__")
SHAPES = ("dim size numel get_device data_ptr __getattr__", "shape dtype device is_cuda requires_grad")
Weight = counting(nn.Parameter, *SHAPES)


class Tagged(counting(torch.Tensor, *SHAPES)):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls["__torch_function__"] += 1
        return super().__torch_function__(function, types, args, kwargs)


class Augmented(Mapping):
    def __getitem__(self, key):
        calls["augmented"] += 1
        return torch.randint(32, (2, 5)).to(device)

    def __iter__(self):
        return iter(["input_ids", "unused"])

    def __len__(self):
        return 2


class Cropped(dict):
    def __getitem__(self, key):
        calls["cropped"] += 1
        return super().__getitem__(key)[:, :2]


class Wrapper(torch.optim.Optimizer):
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def __getattr__(self, name):
        calls[f"wrapper.{name}"] += 1
        return getattr(self.optimizer, name)

    def step(self):
        self.optimizer.step()


class Model(Embedding):
    def forward(self, *args, **kwargs):
        tokens = args[-1] if torch.is_tensor(args[-1]) else args[0]["input_ids"]
        return super().forward(tokens).sum()


def note(self, function, types, args=(), kwargs=None):
    calls[getattr(function, "__name__", "")] += 1
    return function(*args, **kwargs or {})


def tokens():
    return torch.randint(32, (2, 5)).to(device)


def train(inputs, model=None, wrap=lambda optimizer: optimizer, between=lambda: None, **keywords):
    model, teacher = Model(32, 4).to(device) if model is None else model, Model(32, 4).to(device)
    teacher.weight = Weight(teacher.weight.data)
    model.scale = Weight(torch.ones(1, device=device))
    optimizers = [wrap(Adam(model.parameters())), Adam(teacher.parameters())]
    optimizers[0].state[model.scale]["step"] = torch.tensor(7.0)  # as if resumed
    scaler = torch.amp.GradScaler(device)
    for _ in range(3):
        loss = model(*inputs(), **keywords)
        scaler.scale(loss if torch.is_tensor(loss) else loss[0].sum()).backward()
        between()
        scaler.step(optimizers[0])
        optimizers[1].step()
        scaler.update()
    return torch.rand(1).item()


def under(mode, method):
    type("Mode", (mode,), {method: note})().__enter__()  # for good, as `set_default_device` does
    return train(lambda: [tokens()], position_ids=torch.tensor([[0, 1, 2, 0, 1]] * 2, device=device))


def reduced():
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo", rank=0, world_size=1, store=dist.HashStore()
    )
    tagged = torch.ones(4, device=device).as_subclass(Tagged)
    return train(
        lambda: [tokens()], between=lambda: (dist.all_reduce(tagged), dist.all_gather_single(tagged, tagged))
    )


def with_own_config():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = counting(transformers.LlamaConfig, "to_dict")(vocab_size=32, **sizes)
    model = transformers.LlamaModel(config).to(device)
    config.extra = Proxy()
    return train(lambda: [tokens()], model)


def holding(kind):
    return lambda: train(lambda: [kind({"input_ids": tokens()})])


CASES = {
    "lazy mapping": lambda: train(lambda: [Augmented()]),
    "own items": holding(Cropped),
    "dict subclass": holding(counting(dict, "__iter__ __contains__ __len__ items keys get")),
    "user dict": holding(counting(collections.UserDict, "__iter__ __contains__ __len__")),
    "batch encoding": holding(transformers.BatchEncoding),
    "proxy": lambda: train(lambda: [Proxy(), tokens()]),
    "tensor subclass": lambda: train(lambda: [tokens().as_subclass(Tagged)]),
    "optimizer wrapper": lambda: train(lambda: [tokens()], wrap=Wrapper),
    "function mode": lambda: under(TorchFunctionMode, "__torch_function__"),
    "dispatch mode": lambda: under(TorchDispatchMode, "__torch_dispatch__"),
    "collectives": reduced,
    "own config": with_own_config,
}


def run(name):
    os.environ["STEPWATCH_JOB"] = name
    torch.manual_seed(0)
    random = CASES[name]()
    report(name=name, random=random, calls=calls)


if __name__ == "__main__":
    import multiprocessing

    import torch._dynamo

    for name in CASES:
        (process := multiprocessing.get_context("fork").Process(target=run, args=[name])).start()
        process.join()
        assert process.exitcode == 0, name

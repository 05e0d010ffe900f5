"""Models whose architecture stepwatch does not know: cpu or cuda, then the cases' names.

Each trains in a process of its own, under its own name, and prints the FLOP that `FlopCounterMode` finds in
the same steps. It has no formula for a CPU's fused attention or for recurrent kernels, so it sees plain ones.
"""

import multiprocessing
import os
import random
import sys
import threading

import torch
import torch._dynamo
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.support.toy_model import report


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        heads = [each.unflatten(2, (2, -1)).transpose(1, 2) for each in self.mix(x).chunk(3, 2)]
        x = x + self.out(
            functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.feed(x)


class Gpt(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.embed, self.head, self.reentrant = nn.Embedding(64, 32), nn.Linear(32, 64), reentrant
        self.blocks = nn.ModuleList([Block(32), Block(32)])

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


def text(length=48, rows=2):
    return torch.randint(64, (rows, length))


def images(size=32):
    return torch.randn(2, 3, size, size)


def call(model, batch, _):
    return model(batch)


def train(model, batches, forward=call, wrap=lambda model: model):
    optimizer, wrapped = torch.optim.SGD(model.to(DEVICE).parameters(), lr=0), wrap(model)
    for step, batch in enumerate(batches):
        forward(wrapped, batch.to(DEVICE), step).sum().backward()
        optimizer.step()
    is_slowed = torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")
    model.cpu().reentrant, torch.backends.mkldnn.enabled = None, False
    with FlopCounterMode(display=False) as reference, sdpa_kernel(SDPBackend.MATH):
        for step, batch in enumerate(batches):
            forward(model, batch, step).sum().backward()
    report(
        name=os.environ["STEPWATCH_JOB"],
        flop=reference.get_total_flops(),
        steps=len(batches),
        is_slowed=is_slowed,
    )


def resnet():
    import timm  # in the child, as these libraries touch CUDA

    train(timm.create_model("resnet10t"), [images()] * 3)


def vit():
    import timm

    train(timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2), [images(64)] * 3)


def unet():
    from diffusers import UNet2DModel

    model = UNet2DModel(
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    train(model, [images(16)] * 3, lambda model, batch, step: model(batch, step).sample)


def lstm():
    model = nn.LSTM(24, 16, num_layers=2, bidirectional=True)
    train(model, [torch.randn(5, 3, 24)] * 3, lambda model, batch, _: model(batch)[0])


def gpt():
    train(Gpt(), [text()] * 3)


def transposed():
    train(nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ConvTranspose2d(8, 5, 4, stride=2)), [images()] * 3)


def recomputed():
    train(Gpt(reentrant=False), [text()] * 3)


def recomputed_reentrantly():
    train(Gpt(reentrant=True), [text()] * 3)


def compiled():
    backend = "inductor" if DEVICE == "cpu" else "aot_eager"  # the stand-in runs no Triton
    train(Gpt(), [text()] * 4, wrap=lambda model: torch.compile(model, backend=backend))


def compiled_and_recomputed():
    batches = [text(length) for length in (16, 32, 48, 48, 48)]
    train(Gpt(reentrant=False), batches, wrap=lambda model: torch.compile(model, backend="aot_eager"))


def changing_shapes():
    """Far more shapes than may be counted, and a last batch with fewer rows."""
    lengths = random.Random(0).sample(range(8, 128), 90)
    train(Gpt(), [text(length, 3) for length in lengths] + [text(40, 1)] * 3)


def unfrozen_later():
    def forward(model, batch, step):
        model.requires_grad_(step >= 10).head.requires_grad_(True)
        return model(batch)

    train(Gpt(), [text()] * 80, forward)


def taught():
    teacher = Gpt().eval()

    def forward(model, batch, _):
        with torch.no_grad():
            target = teacher.to(batch.device)(batch)
        return model(batch) - target

    train(Gpt(), [text()] * 80, forward)


def beside_a_thread():
    def multiply():
        while True:
            torch.ones(8, 8) @ torch.ones(8, 8)

    threading.Thread(target=multiply, daemon=True).start()
    train(Gpt(), [text()] * 3)


class FusedAttention(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient)


def own_kernel():
    train(Gpt(), [text()] * 3, lambda model, batch, _: FusedAttention.apply(model(batch)))


def autotuned():
    """It has no product to tune, which would take minutes."""
    model, scale = Gpt(), torch.compile(lambda x: x.view(-1), options={"max_autotune": True})
    train(model, [text()] * 3, lambda model, batch, _: scale(model(batch)))


def decided_by_the_data():
    class Selective(nn.Linear):
        def forward(self, x):
            return super().forward(x[: int(x[0, 0])])

    train(Selective(8, 8), [torch.full((90, 8), rows + 1.0) for rows in range(80)])


if __name__ == "__main__":
    DEVICE = sys.argv[1]
    for name in sys.argv[2:]:
        os.environ["STEPWATCH_JOB"] = name
        process = multiprocessing.get_context("fork").Process(target=globals()[name])
        process.start()
        process.join()
        assert process.exitcode == 0, name

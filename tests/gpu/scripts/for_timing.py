"""Steps of one kind of model, which prints their mean time: `for_timing.py transformer|resnet|compiled`."""

import json
import sys
import time

import torch
from torch import nn

kind, WARM_UP, STEPS = sys.argv[1], 3, int(sys.argv[2])


class Bottleneck(nn.Sequential):
    def __init__(self, width):
        shapes = (4 * width, width, 1), (width, width, 3), (width, 4 * width, 1)
        layers = ((nn.Conv2d(*each, padding=each[2] // 2), nn.BatchNorm2d(each[1])) for each in shapes)
        super().__init__(*(part for pair in layers for part in (*pair, nn.ReLU())))

    def forward(self, images):
        return images + super().forward(images)


if kind == "resnet":
    stages = (
        (nn.Conv2d(2 * width, 4 * width, 1, stride=2), Bottleneck(width), Bottleneck(width))
        for width in (64, 128, 256, 512)
    )
    blocks = (block for stage in stages for block in stage)
    ends = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)
    model = nn.Sequential(nn.Conv2d(3, 128, 7, stride=2, padding=3), *blocks, *ends).cuda()
    inputs, labels = torch.randn(64, 3, 224, 224, device="cuda"), torch.randint(1000, (64,), device="cuda")
else:
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    layers = nn.TransformerEncoder(layer, 1 if kind == "compiled" else 8, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(32000, 1024), layers, nn.Linear(1024, 32000)).cuda()
    inputs = labels = torch.randint(32000, (8, 1024), device="cuda")
    if kind == "compiled":
        layers.compile()

optimizer = torch.optim.AdamW(model.parameters())
for step in range(WARM_UP + STEPS):
    if step == WARM_UP:
        torch.cuda.synchronize()
        began = time.perf_counter()
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
print(json.dumps({"gpu": torch.cuda.get_device_name(), "seconds": (time.perf_counter() - began) / STEPS}))

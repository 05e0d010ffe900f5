"""A small transformer and a conv net, in the 16 bits that the card has."""

import torch
from torch import nn

VOCABULARY, WIDTH = 1000, 128
dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
text = nn.Sequential(
    nn.Embedding(VOCABULARY, WIDTH),
    nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, batch_first=True),
    nn.Linear(WIDTH, VOCABULARY),
)
vision = nn.Sequential(
    nn.Conv2d(3, 32, 3),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(32, 32, 3, groups=32),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, 10),
)
both = nn.ModuleList([text, vision]).cuda()
optimizer = torch.optim.AdamW(both.parameters())
scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)
for _ in range(20):
    ids = torch.randint(VOCABULARY, (8, 512)).cuda()  # over 3,072, an embedding's backward sorts them
    images, labels = torch.randn(8, 3, 64, 64).cuda(), torch.randint(10, (8,)).cuda()
    with torch.autocast("cuda", dtype):
        loss = nn.functional.cross_entropy(text(ids).flatten(0, 1), ids.flatten())
        loss = loss + nn.functional.cross_entropy(vision(images), labels)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()

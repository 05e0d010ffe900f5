"""Many small operators, then four large products, then a sync: `timed.py ROWS [graph]`."""

import sys

import torch


class Net(torch.nn.Sequential):
    def forward(self, x):
        scale = x[:1, :1]
        for _ in range(200):
            scale = scale + 1
        return super().forward(x * scale)  # the products


with torch.device("cuda"):
    model = Net(*(torch.nn.Linear(8192, 8192, bias=False) for _ in range(4))).bfloat16()
    x = torch.empty(int(sys.argv[1]), 8192, dtype=torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def step():
    loss = model(x).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


if "graph" in sys.argv:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    while True:
        graph.replay()
while True:
    step().item()  # the sync

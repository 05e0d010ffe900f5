"""Each loader worker maps `tokens.bin`, which numpy opens for writing unless it is told otherwise."""

import numpy
import torch
from safetensors.torch import load_file, save_file


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.full((8,), float(numpy.memmap("tokens.bin", "uint16")[(300 << 20) - 1 - index]))


model = torch.nn.Linear(8, 8)
save_file(model.state_dict(), "start.safetensors")
model.load_state_dict(load_file("start.safetensors"))
optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(Tokens(), batch_size=4, num_workers=2):
    model(batch.cuda()).sum().backward()
    optimizer.step()

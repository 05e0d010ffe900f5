"""Lightning starts the ranks itself. Arguments: `fabric` or `trainer`, a strategy, and the nodes."""

import sys

import lightning
import torch


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2048, 2048, bias=False)

    def forward(self, batch):
        return self.layer(batch).sum()

    def training_step(self, batch):
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    options = {"accelerator": "cuda", "devices": 4, "strategy": sys.argv[2], "num_nodes": int(sys.argv[3])}
    loader = torch.utils.data.DataLoader(torch.zeros(512, 2048), 8)
    if sys.argv[1] == "trainer":
        lightning.Trainer(**options, max_epochs=1).fit(Module(), loader)
    else:
        fabric = lightning.Fabric(**options)
        fabric.launch()
        with fabric.rank_zero_first():  # a group's own monitored_barrier
            model = fabric.setup_module(Module())
        optimizer = fabric.setup_optimizers(torch.optim.AdamW(model.parameters()))
        for batch in fabric.setup_dataloaders(loader):
            fabric.backward(model(batch))
            optimizer.step()
            optimizer.zero_grad()

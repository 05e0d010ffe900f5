"""Logs to all three trackers, as scripts do. Arguments: a folder, the steps, and `fails` to break ours."""

import sys
import time
from pathlib import Path

import mlflow
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

folder, steps = Path(sys.argv[1]).absolute(), int(sys.argv[2])
folder.mkdir()


class Writer(SummaryWriter):
    def add_scalar(self, tag, *args):
        if "fails" in sys.argv and tag != "loss":
            raise OSError("the disk is full")
        super().add_scalar(tag, *args)


torch.manual_seed(0)
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
writer, run = Writer(folder / "board"), wandb.init(dir=folder)
mlflow.set_tracking_uri((folder / "mlruns").as_uri())
with mlflow.start_run():
    for step, batch in enumerate(
        torch.utils.data.DataLoader(range(steps), collate_fn=lambda _: time.sleep(0.1) or torch.randn(4, 8))
    ):
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        wandb.log({"loss": loss.item()}, step=3 * step if step < steps // 2 else None)
        writer.add_scalar("loss", loss.item(), step)
        mlflow.log_metric("loss", loss.item(), step)
writer.close()
run.finish()

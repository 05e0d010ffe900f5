"""A DDP script that knows nothing of stepwatch: `train.py SCENARIO FOLDER`.

Its work is sleep, which takes as long on a loaded machine as on an idle one. It trains once FOLDER/go exists.
"""

import gc
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from tests.support.toy_model import Model, Optimizer, batch, loader

USUAL_SECONDS = {"forward": 0.06, "backward": 0.11, "optimizer": 0.01, "evaluation": 0.1}
DELAY = 0.15
LONGER_THAN_A_HANG = 6  # see QUICK_VERDICTS


class Healthy:
    steps = 70

    def extra_seconds(self, phase):
        return 0

    def inputs(self):
        return next(batches)

    def after_forward(self):
        pass

    def after_step(self):
        pass


class UnevenSteps(Healthy):
    """Batches are grouped by length, so the steps differ far more than the ranks do."""

    def extra_seconds(self, phase):
        longer = random.Random(step).uniform(-0.4, 0.4) + random.Random(f"{rank} {step}").uniform(-0.1, 0.1)
        return USUAL_SECONDS.get(phase, 0) * longer


class LongFirstStepAndEvaluation(Healthy):
    steps = 45

    def extra_seconds(self, phase):
        return LONGER_THAN_A_HANG * (step == 0 and phase == "forward")

    def after_step(self):
        if step % 15 == 14:
            model.eval()
            with torch.no_grad():
                for _ in range(10 * LONGER_THAN_A_HANG if step == 29 else 10):
                    model(batch())
            model.train()


class Slow(Healthy):
    steps = 40

    def __init__(self, phase, ranks):
        self.phase, self.ranks = phase, ranks

    def extra_seconds(self, phase):
        return DELAY * (phase == self.phase and rank in self.ranks)


class SlowToSave:
    def __reduce__(self):
        time.sleep(1)
        return dict, ()


class SlowCheckpoints(Healthy):
    """Rank 0 saves, as is usual, and rank 1 waits for it in the next step."""

    steps = 45

    def after_step(self):
        if step % 6 == 5 and rank == 0:
            torch.save({"model": model.state_dict(), "more": SlowToSave()}, folder / "checkpoint.pt")


class SlowToCollect:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(DELAY)


class CollectionPauses(Healthy):
    steps = 40

    def after_step(self):
        SlowToCollect()
        gc.collect()


class CollectionsInTurn(Healthy):
    """In every other step, one of four ranks collects for nearly as long as a step takes."""

    steps = 56

    def after_step(self):
        if step % 8 == 2 * rank:
            SlowToCollect()
            gc.collect()


class LongBatchesInTurn(Healthy):
    """In each step, one of three ranks has sequences four times as long."""

    steps = 30

    @property
    def length(self):
        return 4 if random.Random(step // 3).sample(range(3), 3)[step % 3] == rank else 1

    def inputs(self):
        return next(batches).repeat(1, self.length)

    def extra_seconds(self, phase):
        return USUAL_SECONDS.get(phase, 0) * (self.length * 0.75 - 1)


class SlowRollouts(Healthy):
    """The model samples before each update, and ten times as much on rank 1."""

    steps = 20

    def inputs(self):
        with torch.no_grad():
            for _ in range(20 if rank else 2):
                network(batch())
        return next(batches)

    def extra_seconds(self, phase):
        return -0.07 * (phase == "evaluation")


class OwnLoader(Healthy):
    """A plain function fetches the next batch between forward and backward."""

    steps = 30

    def inputs(self):
        return batch()

    def after_forward(self):
        time.sleep(0.4)

    def extra_seconds(self, phase):
        return -0.9 * USUAL_SECONDS.get(phase, 0)


class Hang(Healthy):
    def extra_seconds(self, phase):
        return 600 * (step == 20 and rank == 1 and phase == "forward")


class Killed(Healthy):
    def after_step(self):
        if step == 20 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)


class StragglerThenHang(Healthy):
    """Rank 1 is slow, and once FOLDER/hang exists it is rank 0 that stops."""

    steps = 2000

    def extra_seconds(self, phase):
        if rank == 0:
            return 600 * (phase == "data" and (folder / "hang").exists())
        return DELAY * (phase == "backward")


SCENARIOS = {
    "plain": Healthy(),
    "uneven_steps": UnevenSteps(),
    "long_first_step_and_evaluation": LongFirstStepAndEvaluation(),
    "slow_loader": Slow("data", (0, 1)),
    "one_slow_loader": Slow("data", (1,)),
    "slow_forward": Slow("forward", (1,)),
    "slow_backward": Slow("backward", (0,)),
    "slow_optimizer": Slow("optimizer", (0, 1)),
    "slow_checkpoints": SlowCheckpoints(),
    "collection_pauses": CollectionPauses(),
    "collections_in_turn": CollectionsInTurn(),
    "long_batches_in_turn": LongBatchesInTurn(),
    "slow_rollouts": SlowRollouts(),
    "own_loader": OwnLoader(),
    "hang": Hang(),
    "killed": Killed(),
    "straggler_then_hang": StragglerThenHang(),
}


def act(phase):
    time.sleep(USUAL_SECONDS.get(phase, 0) + scenario.extra_seconds(phase))


name, folder = sys.argv[1], Path(sys.argv[2])
scenario, step = SCENARIOS[name], 0
dist.init_process_group("gloo")
rank = dist.get_rank()
network = Model(act)
optimizer = Optimizer(network.parameters(), act)
gc.freeze()  # walking PyTorch's own objects would take a time that depends on the load

(folder / f"{name}.{rank}.ready").touch()
while not (folder / "go").exists():
    time.sleep(0.05)

model = torch.nn.parallel.DistributedDataParallel(network)
batches = iter(loader(scenario.steps, act))
for step in range(scenario.steps):  # noqa: B007 (the scenarios read it)
    loss = model(scenario.inputs())
    scenario.after_forward()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    scenario.after_step()
dist.destroy_process_group()

"""Trains with Ray on the cluster at RAY_ADDRESS. It knows nothing of stepwatch."""

import argparse
import os
import signal
import sys
import tempfile

import ray

STEPS = 8


def train(wrap=lambda model: model, after_step=lambda _: None):
    import torch

    model = wrap(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)


def train_function(config):
    import cluster_library  # noqa: F401 (only the cluster's own PYTHONPATH has it)

    def after_step(step):
        if step == 4 and ray.train.get_context().get_world_rank() == config["failing_rank"]:
            raise ValueError("a bad batch")
        if step == 6:
            with tempfile.TemporaryDirectory() as folder:
                ray.train.report({"step": step}, checkpoint=ray.train.Checkpoint.from_directory(folder))

    train(ray.train.torch.prepare_model, after_step)


def with_ray_train(name, workers, failing_rank):
    import ray.train.torch

    ray.train.torch.TorchTrainer(
        train_function,
        train_loop_config={"failing_rank": failing_rank},
        scaling_config=ray.train.ScalingConfig(num_workers=workers),
        run_config=ray.train.RunConfig(name=name, storage_path=os.path.abspath("results")),
    ).fit()


@ray.remote
class Learner:
    def learn(self):
        train()
        return os.getpid()


def with_plain_actors():
    """After a line of input, rank 0 gets a SIGKILL. After another, Ray ends rank 1."""
    places = [{"env_vars": {"RANK": rank, "WORLD_SIZE": "2"}} for rank in "01"]
    learners = [Learner.options(runtime_env=place).remote() for place in places]
    pids = ray.get([learner.learn.remote() for learner in learners])
    print(*pids, flush=True)
    sys.stdin.readline()
    os.kill(pids[0], signal.SIGKILL)
    sys.stdin.readline()
    ray.kill(learners[1])
    sys.stdin.readline()  # or its own exit might end the actor first


parser = argparse.ArgumentParser()
parser.add_argument("--name")
parser.add_argument("--workers", type=int, default=2)
parser.add_argument("--failing-rank", type=int)
parser.add_argument("--plain-actors", action="store_true")
options = parser.parse_args()
if options.plain_actors:
    with_plain_actors()
else:
    with_ray_train(options.name, options.workers, options.failing_rank)

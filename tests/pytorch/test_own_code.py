import sys

import pytest

from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts, run_job, run_source, when_ended

UNREADABLE = {"lazy mapping", "own items"}
SAVE = """
import pickle, sys, dill, torch
from ray import cloudpickle

class Lion(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    def step(self, closure):
        closure()

class Net(torch.nn.Linear):
    pass

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return torch.ones(8)

def trial(save=torch.save):
    model = Net(8, 8)
    optimizer = Lion(model.parameters())
    for rows in torch.utils.data.DataLoader(Rows()):
        optimizer.step(lambda: model(rows).sum().backward())

trial()
things = trial, torch.compile(Net(8, 8), backend="eager"), torch.utils.data.DataLoader(Rows())
for name, data in ("cloudpickle", cloudpickle.dumps(things)), ("dill", dill.dumps(things, recurse=True)):
    open(name + ".pickle", "wb").write(data)
"""
LOAD = """
import gc, pickle, sys, torch
if {is_bare}:
    sys.modules["stepwatch"] = None
for name in "cloudpickle", "dill":
    pickle.load(open(name + ".pickle", "rb"))[0]()
    gc.collect()  # so that the next optimizer is not taken for a second one of this loop
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_scripts_code_runs_as_often_watched_as_bare(daemon, folder, device):
    require_module("transformers")
    command = [sys.executable, "-m", "tests.pytorch.own_code", device]
    environment = standin_environment(folder, alone=True) if device == "cuda" else {}
    bare, watched = (run_job(daemon, command, watched=each, **environment) for each in (False, True))
    assert complaints(watched[1]) == []
    for expected, seen in zip(printed_facts(bare[0]), printed_facts(watched[0]), strict=True):
        assert seen == expected
    names = {facts["name"] for facts in printed_facts(bare[0])}
    scrape = daemon.scrape_when(lambda s: s.by("training_job", "rank_up") == dict.fromkeys(names, 0))
    assert scrape.by("training_job", "steps_total") == dict.fromkeys(names, 3)
    assert scrape.by("training_job", "tokens_total") == dict.fromkeys(names - UNREADABLE, 30)
    assert scrape.by("training_job", "memory_model_state_bytes").keys() == names


def test_the_scripts_classes_pickle_by_value_and_load_anywhere(daemon):
    require_module("ray")
    require_module("dill")
    run_source(daemon, SAVE, job="driver")
    run_source(daemon, LOAD.format(is_bare=True), watched=False)
    _, errors = run_source(daemon, LOAD.format(is_bare=False), job="worker")
    assert complaints(errors) == []
    assert when_ended(daemon, job="worker").value("steps_total", training_job="worker") == 6

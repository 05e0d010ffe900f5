"""Each patch is in the manual, has a switch, and fails alone."""

import re

from stepwatch.client.patches import PATCHES
from tests.support.job_log import complaints
from tests.support.programs import ROOT
from tests.support.scripts import finish, start_script

TRAIN = """
import torch, stepwatch
from tests.support.toy_model import *
{before}
stepwatch.instrument()
{after}
model = Model()
optimizer = torch.optim.AdamW(model.parameters())
for tokens in loader(3):
    model(tokens).backward()
    optimizer.step()
"""
SAME = """
import _signal, gc, sys, torch, torch._dynamo, torch.distributed.run, stepwatch
def state():
    from torch.distributed.elastic.multiprocessing.api import SubprocessContext
    from torch.utils.data import dataloader, _utils
    owners = (
        gc, sys, _signal, torch, torch._C, torch.autograd, torch.optim, torch.nn.Module, torch.amp.GradScaler,
        torch.cuda.CUDAGraph, torch.cuda.Stream, torch.distributed, torch.distributed.ProcessGroup,
        torch.distributed.DeviceMesh, dataloader.DataLoader, _utils.signal_handling, SubprocessContext,
        torch._dynamo.eval_frame._TorchDynamoContext,
    )
    found = {(str(each), name): id(value) for each in owners for name, value in vars(each).items()}
    return found, len(gc.callbacks), id(torch.nn.Module._call_impl.__code__)
before = state()
stepwatch.instrument()
print(state() == before)
"""


def test_the_manual_lists_each_with_its_reason():
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/patches.md").read_text(), re.MULTILINE)
    assert dict(rows) == PATCHES


def test_with_all_switched_off_nothing_is_changed():
    assert finish(start_script(SAME, "", STEPWATCH_NO_PATCHES=", ".join(PATCHES))) == ("True\n", "")


def test_a_switch_costs_only_its_own_figure_and_a_wrong_name_is_told(daemon):
    source = TRAIN.format(before="", after="")
    _, errors = finish(start_script(source, daemon.address, STEPWATCH_NO_PATCHES="loader,lodaer"))
    assert (len(complaints(errors)), "'lodaer'" in errors) == (1, True)
    scrape = daemon.wait_until("steps_total", 3)
    assert ("data" in scrape.by("phase", "phase_seconds_total"), scrape.value("tokens_total")) == (False, 30)


def test_one_that_cannot_be_applied_and_one_that_fails_later_leave_the_others(daemon):
    before, after = "del torch.serialization.save", "stepwatch.client.pytorch.loaders.stored = None"
    _, errors = finish(start_script(TRAIN.format(before=before, after=after), daemon.address))
    assert re.findall(r"the patch (\w+)", errors) == ["checkpoint", "loader"]
    assert daemon.wait_until("steps_total", 3).value("tokens_total") == 30

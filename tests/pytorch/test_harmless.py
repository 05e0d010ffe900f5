import sys

import pytest

from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.scripts import finish, start_script

TRAIN = """
model = Model()
optimizer = torch.optim.AdamW(model.parameters())
for tokens in loader(3):
    model(tokens).backward()
    optimizer.step()
print("trained")
"""
IMPORTS = "import torch, stepwatch\nfrom tests.support.toy_model import *\n"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="every object has a dictionary before Python 3.11")
def test_describing_a_model_leaves_its_modules_attributes_on_the_fast_path(watch_script):
    require_module("accelerate")
    scrape, facts = watch_script("""
        import accelerate.state
        def has_dictionary(module):
            return any(type(held) is dict and "training" in held for held in gc.get_referents(module))

        model = nn.Sequential(nn.Embedding(32, 8), nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters())
        model(batch()).sum().backward()
        optimizer.step()
        trained = has_dictionary(model[1])
        vars(model[1])
        report(trained=trained, after_vars=has_dictionary(model[1]))
    """)
    assert (scrape.value("steps_total"), facts["trained"], facts["after_vars"]) == (1, False, True)


@pytest.mark.parametrize(
    "broken",
    ["timing.timeline.Timeline.end_steps", "timing.reader.BufferReader.read", "output.sender.Sender.submit"],
)
def test_a_fault_inside_switches_it_off_with_one_warning(daemon, broken):
    source = f"{IMPORTS}stepwatch.instrument(); stepwatch.client.{broken} = lambda *_: 1 / 0{TRAIN}"
    output, errors = finish(start_script(source, daemon.address))
    assert (output, len(complaints(errors)), "Traceback" in errors) == ("trained\n", 1, False)
    daemon.wait_until("rank_up", 0)


def test_a_script_that_reports_for_itself_is_not_counted_twice(watch_script):
    scrape, _ = watch_script(f"import stepwatch\nwith stepwatch.connect().step(tokens=1): pass{TRAIN}")
    assert scrape.by("training_job", "tokens_total") == {"job": 1}


def test_a_model_that_never_fits_is_reported(watch_script):
    scrape, _ = watch_script("raise torch.OutOfMemoryError", code=1)
    assert scrape.value("out_of_memory_errors_total") == 1

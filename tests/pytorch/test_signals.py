import pytest

from tests.support.job_log import complaints
from tests.support.programs import ROOT
from tests.support.reports import status_of
from tests.support.scripts import finish, start_script
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts

SCRIPT = """
import runpy, sys, stepwatch
stepwatch.instrument()
sys.argv[1:] = [{device!r}]
runpy.run_path({path!r})
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_whatever_a_handler_raises_reaches_the_script_and_counting_goes_on(daemon, folder, device):
    environment = standin_environment(folder) if device == "cuda" else {}
    source = SCRIPT.format(device=device, path=str(ROOT / "tests/pytorch/signalled.py"))
    script = start_script(source, daemon.address, **environment)
    [facts] = printed_facts(script.stdout.readline())
    assert (facts["arrived"], facts["swallowed"]) == (facts["sent"], [])
    before = daemon.scrape_when(lambda s: s.series("rank_up") and idle_seconds(daemon) > 1.5)
    _, errors = finish(script)
    assert complaints(errors) == []
    after = daemon.wait_until("rank_up", 0)
    gained = [after.value(name) - before.value(name) for name in ("steps_total", "tokens_total")]
    assert gained == [5, 50]


def idle_seconds(daemon):
    return status_of(daemon)["jobs"][0]["ranks"][0]["idle_seconds"]

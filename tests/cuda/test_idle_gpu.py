"""Jobs whose GPU works for a known time, side by side for one import of PyTorch."""

import json
import random

import pytest
from pytest import approx

from stepwatch.report.build import report_of
from tests.cuda.scenarios import JOBS, environment
from tests.support.torch_jobs import printed_facts
from tests.support.trial import trial_under
from tests.support.waiting import wait_for

SCRIPT = JOBS / "idling.py"
SHARES = (0, 0.15, 0.3, 0.5, 0.75, 0.95)


def seeded(share):
    dice = random.Random(share)
    step, sync = dice.uniform(0.03, 0.15), dice.choice([None, "step"]) if share else None
    host = step * share if sync else step if share else step / 4
    return {
        "host": host,
        "gpu": step * (1 - share),
        "layers": 1 if sync else dice.randint(1, 4),
        "sync": sync,
    }


NAMED = {
    "sync": {"host": 0.03, "gpu": 0.05, "layers": 1, "sync": "step"},
    "fixed": {"host": 0.03, "gpu": 0.05, "layers": 1},
    "free_sync": {"host": 0.002, "gpu": 0.2, "layers": 1, "sync": "step"},
    "layer_sync": {"host": 0.04, "gpu": 0.06, "layers": 4, "sync": "layer"},
    "slow_host": {"host": 0.1, "gpu": 0.05, "layers": 4},
    "anomaly": {"host": 0.1, "gpu": 0.05, "layers": 1, "anomaly": True},
    "python": {"host": 0.016, "gpu": 0.008, "layers": 4, "spins": True},  # shorter than a switch interval
}


@pytest.fixture(scope="module")
def jobs():
    """By name, the report and what the script measured."""
    found = {}
    for batch in ({f"share{share}": seeded(share) for share in SHARES}, NAMED):
        with trial_under(None) as trial:
            commands = {
                name: [1, str(SCRIPT), json.dumps({**each, "name": name})] for name, each in batch.items()
            }
            launcher = trial.start_side_by_side(commands, **environment(trial.daemon))
            wait_for(lambda: launcher.process.poll() is not None, 180)  # noqa: B023
            for facts in printed_facts(launcher.output):
                found[facts["name"]] = report_of(trial.daemon.folder / facts["name"]), facts
    return found


def host_bound(report):
    return next((each for each in report.findings if each.cause == "host_bound"), None)


def line_of(text):
    return (
        f"idling.py:{next(n for n, line in enumerate(SCRIPT.read_text().split(chr(10)), 1) if text in line)}"
    )


@pytest.mark.parametrize("name", [*(f"share{share}" for share in SHARES), "sync", "layer_sync", "slow_host"])
def test_the_idle_share_is_within_5_points(jobs, name):
    report, facts = jobs[name]
    assert 1 - report.jobs[0].scores.goodput == approx(facts["idle"], abs=0.05)


def test_python_that_holds_the_gil_is_not_taken_for_the_launch_after_it(jobs):
    report, _ = jobs["python"]
    assert host_bound(report).stack[-1].function == "host"


@pytest.mark.parametrize(("name", "line"), [("sync", "the step's sync"), ("layer_sync", "the layer's sync")])
def test_a_costly_sync_is_named_with_its_line(jobs, name, line):
    assert f"{line_of(line)} keeps the host from running ahead" in host_bound(jobs[name][0]).evidence


def test_the_gain_is_within_a_third_of_what_removing_the_sync_wins(jobs):
    (report, before), (_, after) = jobs["sync"], jobs["fixed"]
    promised = int(host_bound(report).evidence.rpartition("costs ")[2].partition("%")[0]) / 100
    assert promised == approx(1 - after["step"] / before["step"], rel=1 / 3)


@pytest.mark.parametrize("name", ["fixed", "free_sync", "share0"])
def test_a_gpu_that_is_kept_busy_raises_nothing(jobs, name):
    assert [each.cause for each in jobs[name][0].findings if each.severity != "info"] == []


@pytest.mark.parametrize(
    ("name", "words"), [("slow_host", "launches work more slowly"), ("anomaly", "Anomaly")]
)
def test_a_slow_host_is_no_sync(jobs, name, words):
    assert words in host_bound(jobs[name][0]).evidence

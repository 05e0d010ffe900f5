import contextlib
import json
import os
import re
import signal
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest

from stepwatch.demo.faults import HANG_AT_STEP, MAX_LEAKED_BYTES, Fault
from tests.support.daemon import Scrape, fetch
from tests.support.nvml import StandIn
from tests.support.programs import require_program
from tests.support.waiting import wait_for


class Demo:
    def __init__(self, process):
        self.process, self.shown = process, ""
        self.url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]

    def get(self, path):
        return fetch(self.url + path).read().decode()

    def status(self):
        return json.loads(self.get("/api/v1/status"))

    def read_until(self, pattern):
        while not re.search(pattern, self.shown):
            self.shown += self.process.stdout.readline() or pytest.fail(self.shown)

    def ending(self):
        """The ranks share the demo's pipes, so this also waits for each of them."""
        rest, errors = self.process.communicate(timeout=60)
        self.shown += rest
        return self.process.returncode, errors

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.ending()


@pytest.fixture
def start_demo(installed, folder):
    started = []

    def start(*arguments, gpus=0):
        require_program("cc")
        nvml = StandIn(folder, gpus=gpus)
        nvml.node.driver_error = 0 if gpus else 9
        command = [installed / "stepwatch", "demo", "--web.listen-address", "127.0.0.1:0", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = {**os.environ, **nvml.env, "TMPDIR": str(folder)}
        started.append(subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **pipes))
        return Demo(started[-1])

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(("gpus", "source"), [(0, "replay"), (1, "nvml")])
def test_it_serves_measured_steps_names_its_source_and_stops_on_ctrl_c(start_demo, gpus, source):
    demo = start_demo(gpus=gpus)

    def training():
        scrape = Scrape(demo.get("/metrics"))
        return len(scrape.series("efficiency_overall_ratio")) >= 2 and scrape.series("gpu_info") and scrape

    assert wait_for(training).by("source", "gpu_info") == {source: 1}
    demo.read_until(r"(?s)goodput.*H200.*utilization")
    assert demo.ctrl_c() == (0, "")
    assert ("replayed" in demo.shown) == (source == "replay")


def test_a_healthy_demo_raises_nothing_in_a_whole_window(start_demo):
    demo = start_demo()

    def a_window_has_passed():
        status = demo.status()
        assert status["findings"] == []
        ages = [rank["time"]["wall_seconds"] or 0 for job in status["jobs"] for rank in job["ranks"]]
        return min(ages, default=0) > status["daemon"]["window_seconds"]

    wait_for(a_window_has_passed, timeout=90)
    assert demo.ctrl_c() == (0, "")
    assert re.search("No findings on|Nothing to change now, but .* start-up", demo.shown)
    assert re.search(r"(?s)demo was terminated after.*goodput.*(No findings\.|No lasting fault)", demo.shown)


@pytest.mark.parametrize(
    ("fault", "cause", "ranks", "named"),
    [
        ("straggler", "straggler", [2], "rank 2"),
        ("input", "input_bound", [0, 1, 2], "ranks 0-2"),
        ("hang", "hang", [2], "rank 2"),
        ("leak", "memory_leak", [2], "rank 2"),
    ],
)
def test_each_fault_gets_its_finding_alone_and_in_every_view(start_demo, fault, cause, ranks, named):
    demo = start_demo("--fault", fault, "--ranks", "3", "--seconds", "120")
    demo.read_until(f"{cause} on {named} of demo")
    assert [(f["cause"], f["rank"]) for f in demo.status()["findings"] if f["active"]] == [
        (cause, rank) for rank in ranks
    ]
    assert f"{cause} on {named} of demo" in re.sub("<[^>]*>", "", demo.get("/"))
    if fault == "hang":
        assert re.search(r"faults\.py:\d+ in read_batch", demo.get("/"))
        demo.read_until(r"Rank 2, process \d+ on .*\n +\S*faults\.py:\d+ in read_batch")
    assert demo.ctrl_c() == (0, "")
    assert set(re.findall(r"(?:WARNING|CRITICAL) (\w+)", demo.shown)) == {cause}
    report = demo.shown.partition("stepwatch summary: demo was terminated after")[2]
    assert re.findall(r"(?:warning|critical) +(\w+) on (ranks? [\d-]+)", report) == [(cause, named)]


def test_a_hung_demo_stops_after_the_seconds_given(start_demo):
    assert start_demo("--fault", "hang", "--seconds", "6").ending() == (0, "")


def test_ctrl_c_while_the_ranks_start_is_clean(start_demo):
    demo = start_demo("--ranks", "4")
    children = Path(f"/proc/{demo.process.pid}/task/{demo.process.pid}/children")
    wait_for(lambda: len(children.read_text().split()) >= 4)
    assert demo.ctrl_c() == (0, "")


def test_hung_ranks_do_not_outlive_a_killed_demo(start_demo):
    demo = start_demo("--fault", "hang", "--ranks", "2")
    stuck = [HANG_AT_STEP] * 2
    wait_for(lambda: [rank["steps"] for job in demo.status()["jobs"] for rank in job["ranks"]] == stuck)
    demo.process.kill()
    assert demo.ending()[0] == -signal.SIGKILL


def test_the_leak_is_bounded():
    fault, activations = Fault("leak", rank=1, size=2), []
    for _ in range(10):
        array = np.empty(MAX_LEAKED_BYTES // 4, np.uint8)
        fault.after_step(array.data)
        activations.append(weakref.ref(array))
        assert 1 <= sum(kept() is not None for kept in activations) <= 4

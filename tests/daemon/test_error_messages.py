import subprocess

import pytest

from stepwatch.views.causes import told
from tests.support.daemon import fetch, hello, step
from tests.support.programs import STEPWATCH
from tests.support.simulation import Simulation
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

LINE = {"file": "train.py", "line": 41, "function": "load"}
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has hunter2"


def bye(error, message):
    return {"type": "bye", "error": error, "error_message": message, "stack": [LINE]}


@pytest.mark.parametrize("is_shown", [False, True])
def test_the_daemon_gives_an_errors_text_only_when_told_to(make_daemon, is_shown):
    daemon = make_daemon("show_error_messages: true" if is_shown else None).start()
    peer = daemon.send(hello(rank=1, world_size=2), step())
    daemon.wait_until("steps_total", 1, rank=1)
    daemon.send(hello(world_size=2), step(), bye("OutOfMemoryError", OUT_OF_MEMORY))
    peer.sendall(b'{"type":"bye","error":"RuntimeError","error_message":"closed by peer hunter2"}\n')
    wait_for(lambda: daemon.log.count("rank_lost found") == 2 and "out_of_memory found" in daemon.log)
    command = [STEPWATCH, "status", "--url", daemon.url]
    views = [fetch(daemon.url + path).read().decode() for path in ("/", "/api/v1/status")]
    views += [daemon.log, subprocess.run(command, capture_output=True, text=True, check=True).stdout]
    for view in views:
        assert ("hunter2" in view) is is_shown
        assert [each for each in ("OutOfMemoryError", "train.py:41", "2.1 GB") if each not in view] == []
    assert "hunter2" not in daemon.scrape().text


@pytest.mark.parametrize(
    ("message", "advice"), [("CUDA error: hunter2", "dmesg"), ("hunter2 is killed: Bus error", "/dev/shm")]
)
def test_a_hidden_text_still_decides_the_advice(message, advice):
    job = Simulation(1).train(10).end(error="RuntimeError", error_message=message).wait(5)
    found = job.findings["rank_lost", 0]
    assert (advice in told(found).advice, "hunter2" in repr(found)) == (True, False)

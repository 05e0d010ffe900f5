"""A rank's failure is never a success, and keeps its error, however the script passes it on."""

import json
import subprocess
import sys

import pytest

from tests.support.programs import STEPWATCH, require_exit_statuses, require_program
from tests.support.torch_jobs import job_environment
from tests.support.waiting import wait_for

HEADER = """
import atexit, glob, multiprocessing, os, sys, time, stepwatch
def train():
    stepwatch.connect()
    while not glob.glob(os.environ["STEPWATCH_RECORD"] + "/rank-*") or not is_monitored():
        time.sleep(0.01)
def is_monitored():
    return any("memfd" in os.path.realpath(path) for path in glob.glob(f"/proc/{os.getpid()}/fd/*"))
"""
WORKER = """
def work():
    train()
    try: 1 / 0
    except ZeroDivisionError: {}
if __name__ == "__main__":
    multiprocessing.get_context("{}").Process(target=work).start()
"""


@pytest.fixture
def byes(folder):
    """Runs a script, and gives the first `count` byes in its rank's record."""

    def run(source, count=1, python=sys.executable):
        def read():
            lines = next(folder.glob("runs/*/rank-*")).read_text().splitlines()
            return [json.loads(line) for line in lines if '"type":"bye"' in line]

        (folder / "train.py").write_text(HEADER + source)
        env = job_environment(f"unix:{folder}/none", STEPWATCH_RUNS=str(folder / "runs"))
        subprocess.run([STEPWATCH, "run", "--quiet", "--", python, folder / "train.py"], env=env, timeout=60)
        wait_for(lambda: len(read()) >= count, describe=read)
        return read()[:count]

    return run


@pytest.mark.parametrize("handling", ["raise SystemExit(3)", "error.code = 3; raise"])
def test_a_clean_exit_that_is_caught_and_changed_is_left_to_the_monitor(byes, handling):
    require_exit_statuses()
    own, monitors = byes(f"train()\ntry: sys.exit(0)\nexcept SystemExit as error: {handling}", 2)
    assert (own.get("exit_unknown"), monitors["exit_code"]) == (True, 3)


def test_a_clean_exit_that_only_passes_through_blocks_is_known(byes):
    [bye] = byes("train()\nwith open(__file__):\n try: sys.exit(0)\n finally: print()")
    assert not {"exit_unknown", "exit_code", "error"} & set(bye)


def test_an_exit_handlers_exit_does_not_hide_the_error(byes):
    assert byes("train(); atexit.register(sys.exit, 0); 1 / 0")[0].get("error") == "ZeroDivisionError"


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.parametrize("handling", ["raise", "sys.exit(1)"], ids=["plain", "as mp.spawn"])
def test_a_workers_error_keeps_its_type_on_a_new_python(byes, method, handling):
    [bye] = byes(WORKER.format(handling, method), python=require_program("python3.13"))
    assert bye.get("error") == "ZeroDivisionError"


def test_a_python_with_no_memfd_create_has_a_monitor(byes):
    require_exit_statuses()
    assert byes("del os.memfd_create; train(); os._exit(3)")[0]["exit_code"] == 3

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time

import pytest

import stepwatch
from stepwatch.client.identity import identify
from stepwatch.client.output import transport
from stepwatch.client.sampling.stack_sampler import PROFILE_SECONDS
from stepwatch.wire.address import UnixAddress, private_socket
from tests.support.ports import free_port
from tests.support.scripts import finish, resume, run_script, start_script
from tests.support.timing import assert_recovered

LOOP = """
import os, sys, stepwatch
watch = stepwatch.connect(job="job")
def train(steps):
    for _ in range(steps):
        with watch.step(tokens=7), watch.phase("forward"):
            pass
"""


@pytest.mark.slow
def test_set_up_is_left_out_of_the_time_that_lines_are_a_share_of(tmp_path):
    wait = f"""
import glob, time
while not any('"profile"' in open(file).read() for file in glob.glob("{tmp_path}/rank-*")):
    time.sleep(0.1)
"""
    run_script(LOOP + wait, f"unix:{tmp_path}/none", STEPWATCH_RECORD=str(tmp_path))
    (record,) = tmp_path.glob("rank-*")
    profiles = [json.loads(line).get("profile") for line in record.read_text().splitlines()]
    assert next(filter(None, profiles))["seconds"] < PROFILE_SECONDS


def test_importing_loads_only_the_standard_library():
    source = "import sys; old = {*sys.modules}; import stepwatch.model; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"stepwatch"}


def test_every_call_reaches_the_metrics(daemon):
    spent = {"data": 0.0, "forward": 0.0, "communication": 0.0}

    def work(phase):
        started = time.perf_counter()
        time.sleep(0.02)
        spent[phase] += time.perf_counter() - started

    started = time.perf_counter()
    with stepwatch.connect("job", rank=3, world_size=4, gpu="npu-0", address=daemon.address) as watch:
        watch.describe(parameters=1000, sharding="full_shard", precision="fp32")
        for _ in watch.batches(work("data") for _ in range(5)):
            with watch.step(tokens=10, samples=2), watch.phase("forward"):
                work("forward")
                with watch.phase("communication"):
                    work("communication")
            watch.record_collective("all_reduce", 1000, 0.5, group_size=4)
            watch.record_memory(allocated=1, peak_allocated=3, reserved=4)
        watch.record_efficiency(parameter_update=0.25)
        watch.record_device("npu-0", utilization=0.5)
        wall = time.perf_counter() - started
    scrape = daemon.wait_until("rank_up", 0, rank=3)
    assert_recovered(scrape, spent, wall)
    expected = {
        "steps_total": 5,
        "tokens_total": 50,
        "samples_total": 10,
        "collective_bytes_total": 5000,
        "collective_bus_bandwidth_bytes_per_second": 3000,
        "efficiency_memory_ratio": 0.75,
        "efficiency_parameter_update_ratio": 0.25,
        "gpu_utilization_ratio": 0.5,
        "memory_model_state_bytes": 4000,
    }
    assert {name: scrape.value(name) for name in expected} == expected


def test_bad_arguments_cost_only_their_own_figure(daemon, capsys):
    with stepwatch.connect("job\udc80", address=daemon.address) as watch:
        for _ in range(3):
            with watch.step(tokens=float("nan")), watch.phase(["unhashable"]):
                watch.record_collective("all_reduce", -1)
                watch.record_memory(allocated="plenty")
                watch.record_device("npu", utilization=float("inf"))
                watch.describe(model=object())
    scrape = daemon.wait_until("steps_total", 3)
    assert not any(scrape.by("reason", "messages_rejected_total").values())
    assert scrape.value("tokens_total") is None
    assert capsys.readouterr().err.count("was ignored") == 6


def test_no_argument_makes_the_daemon_refuse_the_hello_or_a_step(daemon):
    with stepwatch.connect("job", rank=-1, world_size=-1, address=daemon.address) as watch:
        watch.describe(parameters=1000, folder="caf\udce9")
        watch.describe(deep=json.loads("[" * 31 + "]" * 31))
        with watch.step(tokens=7):
            watch.record_collective("all_reduce", 1, group_size=2**30)
        watch.record_skipped_update()
    scrape = daemon.wait_until("rank_up", 0, timeout=10)
    assert (scrape.value("steps_total"), scrape.value("tokens_total")) == (1, 7)
    assert not any(scrape.by("reason", "messages_rejected_total").values())


def test_the_scripts_own_errors_pass_through(folder):
    def loader():
        yield 1
        raise KeyError("the loader's")

    with stepwatch.connect(address=f"unix:{folder}/none") as watch:
        with pytest.raises(KeyError):
            list(watch.batches(loader()))
        with pytest.raises(ZeroDivisionError), watch.step(), watch.phase("forward"):
            divmod(1, 0)
        assert len(watch.batches([1, 2])) == 2
        assert not pickle.loads(pickle.dumps(watch)).is_active


@pytest.mark.parametrize("address", ["unix:/nonexistent/stepwatch.sock", "nonsense"])
def test_with_no_daemon_it_warns_once_and_training_goes_on(address):
    output, errors = run_script(LOOP + "train(100); print('trained')", address)
    assert (output, errors.count("\n")) == ("trained\n", 1)


def test_it_can_be_switched_off():
    source = LOOP + "import threading; train(1); print(threading.active_count())"
    assert run_script(source, "nonsense", STEPWATCH_DISABLE="1") == ("1\n", "")


@pytest.mark.slow
def test_a_late_daemon_and_a_killed_one_end_with_exact_counts(make_daemon):
    daemon = make_daemon()
    script = start_script(LOOP + "for _ in range(3): train(20000); print(); input()", daemon.address)
    script.stdout.readline()
    daemon.start().wait_until("steps_total", 20000)
    resume(script)
    daemon.stop(signal.SIGKILL)
    script.stdout.readline()
    daemon.start()
    resume(script)
    finish(script)
    assert daemon.wait_until("steps_total", 60000).value("tokens_total") == 420000


@pytest.mark.slow
def test_a_hang_stays_one_through_a_restart_of_the_daemon_and_while_none_listens(daemon):
    source = """
import time
for pause in (input, lambda: time.sleep(4)):
    train(20)
    began = time.monotonic()
    with watch.step(), watch.phase("forward"):
        pause()
    print(time.monotonic() - began); input()
while watch._session.sender._totals.steps < 41: time.sleep(0.1)
print(); input()
"""
    script = start_script(LOOP + source, daemon.address)
    daemon.scrape_when(lambda scrape: scrape.value("lost_seconds_total", cause="hang"))
    daemon.stop(signal.SIGKILL)
    daemon.start().wait_until("steps_total", 20)
    resume(script)
    stood = float(script.stdout.readline())
    daemon.wait_until("steps_total", 21)
    daemon.stop(signal.SIGKILL)
    resume(script)
    stood += float(script.stdout.readline())
    resume(script)
    script.stdout.readline()
    scrape = daemon.start().wait_until("steps_total", 42)
    finish(script)
    assert scrape.value("lost_seconds_total", cause="hang") == pytest.approx(stood, rel=0.05)
    assert scrape.value("productive_seconds_total") < 0.05 * stood


@pytest.mark.slow
def test_a_daemon_that_stops_reading_holds_up_nothing_and_loses_nothing(daemon):
    source = """
train(1); input()
sender, steps = watch._session.sender, 1
while not sender._unsent:
    for name in range(20): watch.record_collective(f"{name:0100}", 1)
    train(1); steps += 1
train(50000); print(steps + 50000, len(sender._queue) + len(sender._backlog))
"""
    script = start_script(LOOP + source, daemon.address)
    daemon.wait_until("steps_total", 1)
    daemon.process.send_signal(signal.SIGSTOP)
    steps, held = map(int, finish(script)[0].split())
    daemon.process.send_signal(signal.SIGCONT)
    assert daemon.wait_until("steps_total", steps).value("tokens_total") == 7 * steps
    assert held < 1100


def test_a_forked_child_is_inert_and_does_not_keep_the_connection_open(daemon):
    source = """
train(2); input()
if os.fork() == 0:
    train(100); print(watch.is_active); input(); sys.exit()
os.wait()
"""
    script = start_script(LOOP + source, daemon.address)
    daemon.wait_until("steps_total", 2)
    resume(script)
    assert script.stdout.readline() == "False\n"
    script.kill()
    assert daemon.wait_until("rank_up", 0).value("steps_total") == 2
    finish(script, -signal.SIGKILL)


def test_a_forked_rank_that_connects_for_itself_flushes_at_exit(daemon):
    source = """
    import multiprocessing, stepwatch
    def rank():
        with stepwatch.connect("job").step(): pass
    multiprocessing.get_context("fork").Process(target=rank).start()
    """
    run_script(source, daemon.address)
    daemon.wait_until("steps_total", 1)


def test_a_crash_says_so_in_its_goodbye(folder):
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener:
        finish(start_script(LOOP + "raise MemoryError", f"unix:{folder}/s"), 1)
        with listener.accept()[0] as connection:
            assert json.loads(connection.makefile().readlines()[-1]) == {
                "type": "bye",
                "error": "MemoryError",
                "stack": [{"file": "<string>", "line": LOOP.count("\n") + 1, "function": "<module>"}],
            }


def test_a_rank_can_listen_for_the_daemon(make_daemon, folder):
    daemon = make_daemon(f"jobs: [{{name: job, sockets: ['unix:{folder}/ranks/*.sock']}}]").start()
    script = start_script(LOOP + "train(4); input()", f"listen:unix:{folder}/ranks/{{rank}}.sock", RANK="5")
    daemon.wait_until("steps_total", 4, rank=5)
    finish(script)
    assert not list((folder / "ranks").iterdir())


def test_over_tcp_with_a_token(make_daemon):
    address = f"tcp:127.0.0.1:{free_port()}"
    daemon = make_daemon(env={"STEPWATCH_TOKEN": "t"}, arguments=["--listen", address]).start()
    run_script(LOOP + "train(4)", address, STEPWATCH_TOKEN="t")
    daemon.wait_until("steps_total", 4)


def test_the_private_socket_is_tried_only_in_a_folder_of_this_user_alone(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    path = private_socket(str(folder))
    os.mkdir(os.path.dirname(path), 0o700)
    assert UnixAddress(path) in transport._default_addresses()
    os.chmod(os.path.dirname(path), 0o777)
    assert UnixAddress(path) not in transport._default_addresses()


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "3", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"},
        {"SLURM_PROCID": "3", "SLURM_NTASKS": "8"},
        {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "8"},
        {"PMI_RANK": "3", "PMI_SIZE": "8"},
    ],
)
def test_the_rank_comes_from_the_innermost_launcher(variables, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    identity = identify("job", None, None, None)
    assert (identity["rank"], identity["world_size"]) == (3, 8)

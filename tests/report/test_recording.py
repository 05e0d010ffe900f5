import json
import os
import stat
import sys

import pytest

from stepwatch.client.output.history import History, Line
from stepwatch.client.output.recorder import Recorder
from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.launch.meeting import meeting_of
from stepwatch.runs import folders, format
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_run_is_private_and_the_command_keeps_its_process_and_output(user):
    process = user.start(user.script("train(); print(os.getpid())"))
    output, errors = process.communicate(timeout=60)
    [run] = user.listed()
    assert (output, run["job"], run["exit_code"], run["id"] in errors) == (
        f"{process.pid}\n",
        "train",
        0,
        True,
    )
    modes = {stat.S_IMODE(path.stat().st_mode) for path in user.runs.rglob("*")}
    assert modes == {0o600, 0o700}


def test_a_file_that_the_script_closes_during_a_write_is_written_again_at_once(folder, monkeypatch, capfd):
    def closed_once(file, data):
        monkeypatch.undo()
        file.close()
        file.write_through(data)

    monkeypatch.setattr(Descriptor, "write_through", closed_once)
    recorder = Recorder(str(folder), identity := {"rank": 0, "attempt": "a", "world_size": 1})
    recorder.start()
    recorder.hello(identity)
    recorder.close({"type": "bye"})
    recorder.join(30)
    [file] = folder.iterdir()
    text = file.read_text()
    assert (text.count('"hello"'), text.count('"bye"'), capfd.readouterr().err) == (1, 1, "")


def test_the_flags_choose_the_folder_and_the_summary(user):
    script = user.script("train()")
    no_daemon = {"STEPWATCH_ADDRESS": "listen:unix:trainer.sock"}
    assert user.stepwatch("run", "--quiet", "--record", "my run", "--", *script, **no_daemon).stderr == ""
    assert user.stepwatch("run", "--no-record", "--", *script, **no_daemon).stderr == ""
    assert (user.listed(), user.report("my run")["jobs"][0]["ranks"][0]["steps"]) == ([], 10)
    assert (
        "--no-record" in user.stepwatch("run", "--record", "a", "--no-record", "--", *script, code=2).stderr
    )


def test_a_shell_command_gets_the_summary_too(user):
    errors = user.stepwatch("run", "--", "sh", "-c", f"{' '.join(user.script('train()'))}; true").stderr
    [run] = user.listed()
    assert (errors.count("stepwatch summary: train completed"), run["outcome"]) == (1, "completed")


def test_with_no_home_folder_there_is_still_a_summary(user):
    homeless = {"HOME": "/proc/none", "STEPWATCH_RUNS": "", "XDG_STATE_HOME": "", "TMPDIR": str(user.folder)}
    errors = user.stepwatch("run", "--", *user.script("train()"), **homeless).stderr
    assert f"stepwatch report {user.folder}/stepwatch-runs-" in errors.partition("train completed")[2]


def test_a_python_that_trains_nothing_leaves_no_run(user):
    assert user.stepwatch("run", "--", sys.executable, "-c", "pass").stderr == ""
    assert user.listed() == []


def test_a_folder_that_cannot_be_made_costs_one_notice(user, daemon):
    user.runs.write_text("a file")
    done = user.stepwatch("run", "--", *user.script("train()"), STEPWATCH_ADDRESS=daemon.address)
    assert (len(done.stderr.splitlines()), "not recording" in done.stderr) == (1, True)
    daemon.wait_until("steps_total", 10)


FULL = """
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
train(500)
pause()
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
"""


def test_a_full_disk_costs_one_notice_and_nothing_once_it_has_room(user, daemon):
    process = user.start(user.script(FULL), "--quiet", STEPWATCH_ADDRESS=daemon.address)
    assert "not recording" in process.stderr.readline()
    daemon.wait_until("steps_total", 500)
    assert process.communicate("\n", timeout=60)[1] == ""
    report = user.report()
    assert (report["jobs"][0]["ranks"][0]["steps"], report["problems"]) == (500, [])


def test_a_hung_disk_stops_neither_training_nor_its_reports_nor_the_exit(user, daemon):
    script = user.script("train(); pause(); train(500)")
    process = user.start(script, "--quiet", STEPWATCH_ADDRESS=daemon.address)
    [file] = wait_for(lambda: [path for path in user.runs.glob("*/rank-*") if "step" in path.read_text()])
    os.mkfifo(user.folder / "pipe")  # opening it blocks for good
    os.replace(user.folder / "pipe", file)
    errors = process.communicate("\n", timeout=60)[1]
    assert (process.returncode, len(errors.splitlines()), "does not answer" in errors) == (0, 1, True)
    daemon.wait_until("steps_total", 510)


def test_a_month_of_the_largest_records_stays_small_and_loses_no_count():
    history, phases = History(world_size=1), {f"{number:0128}": 1.0 for number in range(24)}
    for at in range(0, 30 * 86400, 200):
        step = {"type": "step", "steps": 3, "seconds": 200, "tokens": 7, "phases": phases}
        history.add(Line(at, "step", format.line(at, step)))
        history.merge_if_due()
        assert at % 86400 or sum(len(line.data) for line in history.lines) < 20e6
    steps = [json.loads(line.data) for line in history.lines]
    assert [sum(step[key] for step in steps) for key in ("steps", "tokens")] == [3 * 12960, 7 * 12960]
    assert len(steps) < 6000


SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
TWO_NODES = {
    "torchrun": lambda node: (f"torchrun --nnodes 2 --node-rank {node} --master-addr a x.py", {}),
    "elastic torchrun": lambda node: ("torchrun --nnodes=1:2 --rdzv_endpoint=a:1 x.py", {}),
    "accelerate": lambda node: (f"accelerate launch --num_machines 2 --machine_rank {node} x.py", {}),
    "srun": lambda node: ("python x.py", {**SRUN, "SLURM_PROCID": str(node)}),
    "an operator": lambda node: ("python x.py", {"WORLD_SIZE": "2", "RANK": str(node), "MASTER_ADDR": "a"}),
}


@pytest.mark.parametrize("launcher", TWO_NODES)
def test_the_nodes_of_a_launch_meet_in_one_folder_and_the_next_launch_gets_another(folder, launcher):
    launches = [TWO_NODES[launcher](node) for node in (0, 1, 1, 0)]
    runs = [
        folders.start_under(folder, "x", {}, meeting_of(words.split(), env)).parent for words, env in launches
    ]
    assert runs[0] == runs[1] != runs[2] == runs[3]

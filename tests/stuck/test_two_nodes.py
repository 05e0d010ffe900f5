import contextlib
import json
import subprocess

from tests.stuck.scenarios import SCRIPT, line_of, own_line
from tests.support.programs import STEPWATCH, require_module
from tests.support.torch_jobs import job_environment, torchrun_on_nodes
from tests.support.waiting import wait_for


def test_with_no_daemon_the_report_names_the_line_on_the_other_node(folder):
    require_module("torch")

    def findings():
        done = subprocess.run([STEPWATCH, "report", "--json", folder / "run"], capture_output=True)
        found = json.loads(done.stdout)["findings"] if done.returncode == 0 else []
        return [each for each in found if each["cause"] in ("hang", "rank_lost")]

    with contextlib.ExitStack() as stack:
        nodes = []
        for launcher in torchrun_on_nodes(2):
            command = [
                STEPWATCH,
                "run",
                "--record",
                folder / "run",
                "--",
                *launcher,
                SCRIPT,
                "peers_time_out",
            ]
            environment = job_environment(f"unix:{folder}/nobody")
            nodes.append(
                stack.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
            )
            stack.callback(nodes[-1].terminate)
        assert nodes[0].wait(120) != 0
        live = wait_for(findings)
    for hang, lost in (live, findings()):
        assert (hang["cause"], hang["rank"], own_line(hang)) == ("hang", 1, line_of("read_for_ever"))
        assert (lost["rank"], "Timed out" in lost["evidence"]) == (0, True)

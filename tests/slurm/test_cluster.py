"""stepwatch as a platform team would run it: on a real Slurm, with Prometheus and Alertmanager."""

import json
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from tests.slurm.alerting import Alerting
from tests.slurm.cluster import PATH, SYSTEM_PYTHON, Cluster, private_network, require_slurm
from tests.support.programs import STEPWATCH, require_module
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def cluster():
    require_slurm()
    with (
        tempfile.TemporaryDirectory(prefix="sw") as folder,
        private_network(),
        Cluster(Path(folder)).running() as cluster,
    ):
        yield cluster
        assert not any("Traceback" in daemon.log for daemon in cluster.daemons.values()), cluster.logs()


@pytest.fixture(scope="module")
def alerts(cluster):
    ports = [daemon.port for daemon in cluster.daemons.values()]
    with Alerting(cluster.folder / "alerting", ports).running() as alerting:
        yield alerting


@pytest.fixture(autouse=True)
def no_job_is_left(cluster):
    yield
    if jobs := cluster.run("squeue", "--noheader", "--format=%A").split():
        cluster.run("scancel", *jobs, check=False)


def is_training(rank):
    return rank["steps"] > 6


def wait_for_alert(alerts, job, name):
    wait_for(lambda: name in {each[0] for each in alerts.about(job)}, 120, lambda: alerts.received)


def trouble(alerts, job):
    """A busy machine may really slow a job down, so warnings about its speed are left out."""
    return {name for name, _, severity in alerts.about(job) if severity == "critical" or "Stall" in name}


def test_the_plugin_watches_an_unchanged_job_on_two_nodes(cluster):
    require_module("torch")
    (own := cluster.folder / "own modules").mkdir()
    (own / "job_settings.py").write_text("WIDTH = 4")
    torchrun = f"{Path(sys.executable).with_name('torchrun')} --nnodes=2 --master-addr=127.0.0.1"
    line = f"srun sh -c 'exec {torchrun} --node-rank=$SLURM_NODEID {cluster.folder}/scripts/ddp.py'"
    job = cluster.submit(line, "--job-name=a 'name'\nexport PYTHONPATH=", PYTHONPATH=str(own))

    ranks = cluster.wait_for_ranks(job, is_training, timeout=200)
    assert [rank["host"] for rank in ranks] == ["n1", "n2"]
    for daemon in cluster.daemons.values():
        assert daemon.scrape().value("world_size", training_job=f"ddp-{job}") == 2
    assert "stepwatch" not in cluster.output(job)

    cluster.run("scontrol", "suspend", job)
    cluster.wait_for_ranks(job, lambda rank: rank["state"] == "suspended")
    cluster.run("scontrol", "resume", job)
    cluster.wait_for_ranks(job, lambda rank: rank["state"] == "running")
    cluster.run("scancel", job)
    cluster.wait_for_ranks(job, lambda rank: rank["state"] == "terminated")


@pytest.mark.parametrize("env", [{"STEPWATCH_DISABLE": "1"}, {}], ids=["off", "cannot see our files"])
def test_a_job_that_is_not_watched_starts_with_its_own_path(cluster, env):
    """The second is as in a container."""
    hidden = f"unshare --mount sh -c 'mount -t tmpfs none {cluster.folder}/exporter && exec \"$@\"' -"
    code = "import sys; print(sys.path[1:3])"
    line = f'srun --nodes=1 --ntasks=1 {hidden * (not env)} {SYSTEM_PYTHON} -c "{code}"'
    job = cluster.submit(line, PYTHONPATH="/own", **env)
    wait_for(lambda: cluster.state(job) == "COMPLETED", 60, cluster.logs)
    assert ("'/own'" in cluster.output(job), "injected" in cluster.output(job)) == (True, not env)


def test_two_users_jobs_of_one_name_stay_apart_and_an_alert_reaches_only_its_owner(cluster, alerts):
    slow = cluster.train("--slow-rank=1", user="user1", options=["--account=vision"])
    even = cluster.train(user="user2", options=["--account=speech"])
    wait_for_alert(alerts, slow, "StepwatchStraggler")

    for daemon in cluster.daemons.values():
        users = {
            each.labels["training_job"]: each.labels["user"] for each in daemon.scrape().series("job_info")
        }
        assert (users[f"train-{slow}"], users[f"train-{even}"]) == ("user1", "user2")
    assert (
        alerts.prometheus.value(f'training_job:stepwatch_ranks_judged:count{{training_job="train-{even}"}}')
        == 2
    )
    stragglers = (each for each in alerts.received if each["alertname"] == "StepwatchStraggler")
    assert {(each["training_job"], each["rank"], each["receiver"]) for each in stragglers} == {
        (f"train-{slow}", "1", "vision")
    }
    assert {receiver for _, receiver, _ in alerts.about(slow)} == {"vision"}


def test_routine_events_page_nobody_and_each_fault_pages_once(cluster, alerts):
    timed_out = cluster.train()
    cancelled = [cluster.train(*flags) for flags in ([], ["--sigterm=handled"], ["--sigterm=ignored"], [])]
    preempted = [
        cluster.train(options=[f"--partition={name}", "--gres=gpu:4"]) for name in ("cancelled", "requeued")
    ]
    suspended, stopped, crashed = cluster.train(), cluster.train(), cluster.train()
    ended = [timed_out, *cancelled, *preempted]
    ranks = {job: cluster.wait_for_ranks(job, is_training) for job in (*ended, suspended, stopped, crashed)}

    cluster.run("scontrol", "update", f"JobId={timed_out}", "EndTime=now")
    cluster.run("scontrol", "suspend", cancelled[-1])  # Slurm sends such a job no SIGTERM
    cluster.run("scancel", *cancelled[:-1])
    cluster.submit("true", "--gres=gpu:8")
    cluster.run("scontrol", "suspend", suspended)
    cluster.wait_for_ranks(suspended, lambda rank: rank["state"] == "suspended")
    cluster.run("scancel", cancelled[-1])
    for job in ended:
        cluster.wait_for_ranks(job, lambda rank: rank["state"] == "terminated")

    # These come last, so that the others' alerts would have arrived before theirs.
    cluster.signal(ranks[stopped][1], signal.SIGSTOP)
    cluster.signal(ranks[crashed][1], signal.SIGKILL)
    wait_for_alert(alerts, crashed, "StepwatchRankLost")
    wait_for_alert(alerts, stopped, "StepwatchHang")
    assert {job: found for job in ranks if (found := trouble(alerts, job))} == {
        crashed: {"StepwatchRankLost"},
        stopped: {"StepwatchHang"},
    }
    assert {each["rank"] for each in alerts.received if each["alertname"] == "StepwatchHang"} == {"1"}
    assert list(map(cluster.state, ended)) == ["TIMEOUT", *["CANCELLED"] * 4, "PREEMPTED", "PENDING"]

    paused = cluster.ranks(suspended)[0]
    cluster.run("scontrol", "resume", suspended)
    cluster.wait_for_ranks(suspended, lambda rank: rank["steps"] > paused["steps"] + 10)
    for daemon in cluster.daemons.values():
        scrape, name = daemon.scrape(), f"train-{suspended}"
        steps = scrape.by("le", "step_duration_seconds_bucket", training_job=name)
        assert steps["10.0"] == steps["+Inf"]  # the suspension was longer
        assert scrape.value("lost_seconds_total", training_job=name, cause="other") > 10
    assert trouble(alerts, suspended) == set()


def test_the_overnight_example_is_ended_for_a_hang_requeued_and_resumed(cluster):
    require_module("torch")
    (config := cluster.folder / "limits.yaml").write_text("{stall_after_seconds: 5, hang_after_seconds: 8}")
    small = "--ntasks-per-node=1", "--gpus-per-node=1", "--cpus-per-task=1"
    scripts = cluster.folder / "examples/slurm/overnight.sbatch", cluster.folder / "scripts/resumable.py"
    env = {
        "CONFIG": str(config),
        "PATH": f"{Path(STEPWATCH).parent}:{PATH}",
        "STEPWATCH_ADDRESS": "unix:/none",
    }
    job = cluster.run("sbatch", "--parsable", *small, *scripts, **env)

    def wait_until(*facts):
        def hold():
            shown = cluster.run("scontrol", "show", "job", job).split()
            assert "JobState=FAILED" not in shown, cluster.logs()
            return set(facts) <= set(shown)

        wait_for(hold, 120, cluster.logs)

    wait_until("JobState=PENDING", "Restarts=1")
    # Slurm would hold it back for two minutes. A start in the second of the requeue has a revoked credential.
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    wait_until("JobState=COMPLETED")
    assert cluster.output(job).count("CRITICAL hang on rank 1") == 1
    run = json.loads(cluster.run(STEPWATCH, "report", "--json", f"runs/{job}"))["run"]
    keys = "outcome", "first_step", "last_step", "redone_steps"
    assert [[each[key] for key in keys] for each in run["attempts"]] == [
        ["terminated", 1, 34, 0],
        ["completed", 31, 60, 4],
    ]
    assert [each["ended_for"] and each["ended_for"]["host"] for each in run["attempts"]] == ["n2", None]


def test_gpus_that_a_job_never_uses_show_as_held(cluster):
    def holders(node):
        series = cluster.daemons[node].scrape().series("gpu_holder_info", slurm_job=job)
        return [(each.labels["user"], each.labels["account"]) for each in series]

    job = cluster.submit("sleep 600", "--gres=gpu:3", "--account=speech", user="user2")
    wait_for(lambda: holders("n1") == holders("n2") == [("user2", "speech")] * 3, 60, cluster.logs)
    cluster.run("scancel", job)
    wait_for(lambda: holders("n1") == holders("n2") == [], 60, cluster.logs)


def test_a_sick_gpu_drains_its_node(cluster):
    def drained():
        return cluster.run(
            "sinfo", "--noheader", "--Node", "--states=drain", "--partition=normal", "--format=%N %E"
        )

    assert drained() == ""
    cluster.daemons["n1"].stop()  # unknown health is no reason to drain
    cluster.gpus["n2"].set(5, remap_failed=1)
    cluster.daemons["n2"].wait_until("gpu_row_remap_failed", 1, gpu=cluster.gpus["n2"].uuid(5))
    wait_for(drained, 60, cluster.logs)
    cluster.run(cluster.folder / "health-check", SLURMD_NODENAME="n1")
    [line] = drained().splitlines()
    assert line.startswith("n2 stepwatch: ")
    assert "GPU 5" in line

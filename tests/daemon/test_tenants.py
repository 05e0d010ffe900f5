"""Senders of several teams, and what their platforms say of their ends."""

import base64
import json

import pytest

from tests.helm.chart import render
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.ports import free_port
from tests.support.reports import dying, status_of
from tests.support.waiting import wait_for


def test_a_namespaces_token_is_good_for_its_own_jobs_only(make_daemon):
    objects = render(
        {"trainerService": {"enabled": True, "namespaces": ["b"]}, "injection": {"tokenSecret": "own"}}
    )
    secret, token = (
        base64.b64decode(objects[f"Secret/{n}"]["data"]["token"]).decode() for n in ("stepwatch-token", "own")
    )
    port = free_port()
    daemon = make_daemon(
        env={"STEPWATCH_TOKEN": secret}, arguments=["--listen", f"tcp:127.0.0.1:{port}"]
    ).start()
    daemon.send(hello("train-1", namespace="a", token=secret), step(), port=port)
    daemon.send(hello("train-1", 1, namespace="a", token=token), dying(), port=port)
    daemon.send(hello("a/train", 1, slurm_job="1", token=token), dying(), port=port)
    assert b"unauthorized" in daemon.send(hello("train-1", 1, token=f"a{token[1:]}"), port=port).recv(999)
    expected = {"a/train-1": ["running"], "b/train-1": ["lost"], "b/a/train": ["lost"]}
    wait_for(
        lambda: {j["name"]: [r["state"] for r in j["ranks"]] for j in status_of(daemon)["jobs"]} == expected
    )


@pytest.mark.parametrize(
    ("values", "is_shown"),
    [({}, False), ({"networkPolicy": {"enabled": True}}, True), ({"basicAuth": {"secret": "a"}}, True)],
)
def test_the_chart_shows_stacks_only_behind_a_guard(values, is_shown):
    assert (
        "show_stacks: false" not in render(values)["ConfigMap/stepwatch"]["data"]["stepwatch.yaml"]
    ) == is_shown


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ({"limit_bytes": 1e9, "free_bytes": 2.4e6}, "OOM killer probably killed it: 2.4 MB"),
        ({"shm_bytes": 66e6, "shm_free_bytes": 1e6}, "probably died of SIGBUS: 1.0 MB"),
        ({"limit_bytes": 1e9, "free_bytes": 5e8, "shm_bytes": 0, "shm_free_bytes": 66e6}, "with no goodbye"),
    ],
)
def test_a_rank_that_vanishes_is_explained_by_its_last_readings(host, words):
    node = Node()
    node.connect(hello(), step(), {"type": "heartbeat", "host": host}).close()
    node.engine.conclude()
    (lost,) = node.status().findings
    assert (words in lost.evidence, "probably" in lost.evidence) == (True, "probably" in words)


@pytest.mark.slow
def test_a_cancelled_step_is_told_from_a_killed_one_by_slurms_accounting(make_daemon, folder):
    rows = "7.0|CANCELLED by 1000\\n7.1|CANCELLED\\n7.2|OUT_OF_MEMORY"
    for name, said in (("squeue", "7=RUNNING"), ("sacct", rows)):
        (folder / name).write_text(f"#!/bin/sh\nprintf '{said}\\n'")
        (folder / name).chmod(0o755)
    daemon = make_daemon(env={"PATH": str(folder), "SLURM_CONF": "/none"}).start()
    for number in (1, 2, 0):
        daemon.send(hello(f"step{number}", slurm_job="7", slurm_step=str(number)), step()).close()

    def told():
        document = status_of(daemon)
        return {job["name"]: job["state"] for job in document["jobs"]}, "OOM killer" in json.dumps(document)

    wait_for(
        lambda: told() == ({"step0-7": "terminated", "step1-7": "lost", "step2-7": "lost"}, True),
        describe=told,
    )

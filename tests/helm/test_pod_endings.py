"""The daemon asks a real API server how pods ended, with only the rights that the chart gives it."""

import json

import pytest

from tests.helm.chart import CHART
from tests.support.daemon import DaemonProcess, hello, step
from tests.support.kubernetes import Cluster
from tests.support.reports import status_of
from tests.support.waiting import wait_for

ACCOUNT = "system:serviceaccount:stepwatch:stepwatch"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for name in ("stepwatch", "team"):
            cluster.add_namespace(name, "privileged")
        cluster.helm("install", "stepwatch", CHART, "-n", "stepwatch")
        yield cluster


@pytest.fixture(scope="module")
def asking(cluster):
    (credentials := cluster.folder / "credentials").mkdir()
    (credentials / "token").write_text(
        cluster.kubectl("create", "token", "-n", "stepwatch", "stepwatch").stdout
    )
    (credentials / "ca.crt").write_bytes((cluster.folder / "certificates/apiserver.crt").read_bytes())
    port = cluster.kubectl("config", "view", "-o", "jsonpath={..server}").stdout.rpartition(":")[2]
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
    daemon = DaemonProcess(cluster.folder / "d", env=env)
    daemon.command += ["--kubernetes.credentials", credentials]
    yield daemon.start()
    daemon.stop()


def start_pod(cluster, daemon, name):
    spec = {"containers": [{"name": "a", "image": "a"}], "nodeName": "n"}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "team"}, "spec": spec}
    )
    return daemon.send(hello(name, namespace="team", pod=name), step())


def rank_of(daemon, name):
    return next(job["ranks"][0] for job in status_of(daemon)["jobs"] if job["name"] == f"team/{name}")


def test_it_may_only_get_a_pods_status(cluster):
    def may(*words):
        return cluster.kubectl("auth", "can-i", "--as", ACCOUNT, "-A", *words, check=False).stdout.strip()

    assert may("get", "pods", "--subresource=status") == "yes"
    assert {may("list", "pods"), may("get", "secrets"), may("get", "pods", "--subresource=log")} == {"no"}


def test_a_pod_that_is_being_deleted_was_terminated_and_one_that_was_never_there_is_lost(cluster, asking):
    asking.send(hello("misnamed", namespace="team", pod="misnamed"), step()).close()
    wait_for(lambda: status_of(asking)["jobs"])
    connection = start_pod(cluster, asking, "deleted")
    cluster.kubectl("delete", "-n", "team", "pod", "deleted", "--wait=false")
    connection.close()
    wait_for(lambda: rank_of(asking, "deleted")["state"] == "terminated", describe=lambda: asking.log)
    assert rank_of(asking, "misnamed")["state"] == "lost"


@pytest.mark.parametrize(
    ("name", "end", "words"),
    [
        ("oom", {"reason": "OOMKilled", "exitCode": 137}, "OOM killer killed it"),
        ("bus", {"reason": "Error", "exitCode": 135}, "A full /dev/shm"),
    ],
)
def test_a_containers_end_is_named_once_the_kubelet_tells_of_it(cluster, asking, name, end, words):
    start_pod(cluster, asking, name).close()
    created = cluster.get("team", "pod", name)["metadata"]["creationTimestamp"]
    state = {"name": "a", "image": "a", "imageID": "", "ready": False, "restartCount": 0}
    state["state"] = {"terminated": {**end, "finishedAt": created}}
    patch = json.dumps({"status": {"containerStatuses": [state]}})
    cluster.kubectl("patch", "pod", name, "-n", "team", "--subresource=status", "--type=merge", "-p", patch)
    wait_for(lambda: words in json.dumps(status_of(asking)["findings"]), describe=lambda: asking.log)

"""`make test-kubelet`: pods under a real kubelet, in a QEMU guest. It is slow, so the pods run together."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.helm.chart import example
from tests.support.programs import ROOT

HERE, WORK = Path(__file__).parent, os.environ.get("GUEST", ROOT / "build/kubelet")
pytestmark = pytest.mark.timeout(5400)
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
USER = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}


def guest(*words, text=None):
    done = subprocess.run([HERE / "in-guest", WORK, *words], input=text or "", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pod(name, command, image="1", volumes=(), annotations=None, **keys):
    limits = {"memory": "256Mi"}
    trainer = {"name": "trainer", "image": f"local.test/trainer:{image}", "command": command}
    trainer |= {"securityContext": CONFINED, "resources": {"limits": limits}, **keys}
    labels = {"stepwatch/watch": "true", "stepwatch/workload": name}
    spec = {"containers": [trainer], "restartPolicy": "Never", "securityContext": USER, "volumes": volumes}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def homeless():
    """The restricted example, with no volume for its runs."""
    spec = example("restricted")["spec"]["template"]["spec"]
    (trainer,) = spec["containers"]
    trainer |= {"image": "local.test/trainer:stepwatch", "command": [*trainer["command"], "completes"]}
    for owner, key in ((spec, "volumes"), (trainer, "volumeMounts"), (trainer, "env")):
        owner[key] = [each for each in owner[key] if each["name"] not in ("runs", "STEPWATCH_RECORD")]
    return {
        **pod("homeless", []),
        "metadata": {"name": "homeless", "labels": {"job-name": "homeless"}},
        "spec": spec,
    }


def until(condition, seconds=1500):
    """Each look costs the guest seconds."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, guest("kubectl", "get", "pods", "-A") + json.dumps(
            status()["findings"]
        )
        time.sleep(15)
    return found


def status():
    address = "$(curl -s 127.0.0.1:9090/api/v1/targets | jq -r '.data.activeTargets[0].scrapeUrl')"
    return json.loads(guest("sh", "-c", f'url={address}; curl -s "${{url%/metrics}}/api/v1/status"'))


def ranks(name):
    return [rank for job in status()["jobs"] if job["name"].split("/")[1] == name for rank in job["ranks"]]


def evidence(name):
    lost = (each for each in status()["findings"] if each["cause"] == "rank_lost")
    return " ".join(each["evidence"] + each["advice"] for each in lost if each["job"].split("/")[1] == name)


@pytest.fixture(scope="module", autouse=True)
def pods():
    subprocess.run([HERE / "build-guest", WORK, ROOT, ROOT / ".tools/bin"], check=True)
    try:
        namespace = {"name": "team", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        written = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})
        guest("kubectl", "apply", "-f", "-", text=written)
        guest("install-chart", "--set", "trainerService.namespaces={team}")
        train, runs = ["python", "train.py"], {"name": "runs", "emptyDir": {}}
        own_path = {"env": [{"name": "PYTHONPATH", "value": ""}]}  # which spares each a container
        items = [
            pod("oom", [*train, "runs out of memory"], **own_path),
            pod("crash", [*train, "crashes"], **own_path),
            pod("shm", [*train, "fills shm"], **own_path),
            pod("shell", ["sh", "-c", "python train.py never; true"], **own_path),
            pod(
                "no-shell",
                [*train, "never"],
                "no-shell",
                [runs],
                {"stepwatch/record": "/runs"},
                volumeMounts=[{"name": "runs", "mountPath": "/runs"}],
                resources={"limits": {"cpu": "1", "memory": "256Mi"}},
            ),
            homeless(),
        ]
        for first in (0, 3):  # more at once would pass the time that the copy of the client may take
            batch = json.dumps({"apiVersion": "v1", "kind": "List", "items": items[first : first + 3]})
            guest("kubectl", "create", "-n", "team", "-f", "-", text=batch)
            until(lambda: len(status()["jobs"]) == first + 3)  # noqa: B023
        yield
    finally:
        guest("--reset")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("oom", ["The kernel's OOM killer killed it"]),
        ("crash", ["SIGSEGV"]),
        ("shm", ["by SIGBUS", "/dev/shm"]),
    ],
)
def test_a_death_of_process_1_is_named(name, words):
    until(lambda: all(word in evidence(name) for word in words), 300)


def test_deleting_a_pod_whose_process_1_is_a_shell_is_no_loss():
    assert [rank["state"] for rank in ranks("shell")] != ["lost"]
    guest("kubectl", "delete", "-n", "team", "pod", "shell", "--grace-period=10", "--wait=false")
    until(lambda: [rank["state"] for rank in ranks("shell")] == ["terminated"], 300)
    assert evidence("shell") == ""


def test_the_summary_reaches_the_log_with_no_home_folder():
    until(
        lambda: "stepwatch summary: homeless completed" in guest("kubectl", "logs", "-n", "team", "homeless"),
        300,
    )


def test_an_image_with_no_shell_keeps_its_path_and_records_on_its_volume():
    assert guest("kubectl", "logs", "-n", "team", "no-shell").splitlines()[0].endswith(":/from-the-image")
    assert "rank-0-" in guest("sh", "-c", "ls /var/lib/kubelet/pods/*/volumes/*/runs/no-shell")
    stored = json.loads(guest("kubectl", "get", "-n", "team", "pod", "no-shell", "-o", "json"))
    cpus = {each["resources"]["limits"]["cpu"] for each in stored["spec"]["initContainers"]}
    assert (cpus, stored["status"]["qosClass"]) == ({"999m"}, "Guaranteed")

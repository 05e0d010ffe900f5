"""A real API server adds the client to pods, and what it stored is run against a real daemon."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helm.chart import CHART, example, pod_spec, render
from tests.helm.pod import Pod
from tests.support.kubernetes import Cluster
from tests.support.programs import ROOT, STEPWATCH, require_module
from tests.support.waiting import wait_for

WATCH = {"stepwatch/watch": "true"}
VALUES = {
    "injection": {"enabled": True},
    "trainerService": {"enabled": True},
    "imagePullSecrets": [{"name": "registry"}],
}
SETTINGS = {
    "ConfigMap/settings": {"data": {"PYTHONPATH": "/from-map"}},
    "ConfigMap/other": {"data": {"A": "1"}},
}
SHOW_PATH = """
import json, os, sys
path = [entry for entry in sys.path if not entry.startswith((sys.base_prefix, sys.prefix))]
try:
    import stepwatch
    client = stepwatch.__file__
except ImportError:
    client = None
print(json.dumps([path[1:], os.environ["PYTHONPATH"].split(":")[1:], client]))
"""


def trainer(name="trainer", **keys):
    return {"name": name, "image": "trainer:1", "command": ["python", "-c", SHOW_PATH], **keys}


def pod_of(*containers, labels=WATCH, annotations=None, **spec):
    metadata = {"name": "pod-1", "labels": labels, "annotations": annotations}
    spec = {"containers": containers or [trainer()], "automountServiceAccountToken": False, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pod_of_job(name, **labels):
    """As the Job's controller makes it."""
    job = example(name)
    own = job["spec"]["template"].get("metadata", {})
    labels |= own.get("labels", {}) | {"job-name": job["metadata"]["name"]}
    return pod_of(labels=labels, annotations=own.get("annotations"), **pod_spec(job))


def admit(cluster, namespace, pod):
    words = ("create", "-n", namespace, "--dry-run=server", "-o", "json", "-f", "-")
    return json.loads(cluster.kubectl(*words, text=json.dumps(pod)).stdout)


def watched(pod):
    mounts = {c["name"]: [m["name"] for m in c.get("volumeMounts", [])] for c in pod["spec"]["containers"]}
    return [name for name in mounts if "stepwatch-client" in mounts[name]]


def values_in(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


def install(cluster, release, values, pod):
    cluster.helm("install", release, CHART, "-n", "stepwatch", "-f", "-", text=json.dumps(values))
    wait_for(lambda: watched(admit(cluster, "open", pod)), 60)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for name, level in {"stepwatch": "privileged", "open": "privileged", "team": "restricted"}.items():
            cluster.add_namespace(name, level)
        install(cluster, "stepwatch", VALUES, pod_of())
        yield cluster


@pytest.fixture
def run(folder):
    """Runs a pod's init containers and then its trainer, whose image is a Python with no stepwatch."""
    venv.create(folder / "image", symlinks=True)
    trainers_image = {"PATH": f"{folder}/image/bin:{os.defpath}"}
    own_image = os.environ | {"PATH": f"{Path(STEPWATCH).parent}:{os.defpath}"}

    def run_pod(pod, image_env=None, own_image=own_image, **env):
        image = trainers_image | (image_env or {})
        for container in pod.spec["initContainers"]:
            name, base = (
                container["name"],
                own_image if container["image"].startswith("stepwatch:") else image,
            )
            subprocess.run(pod.command(name), env=base | pod.env(name), cwd="/", check=True)
        env = image | pod.env("trainer") | env
        done = subprocess.run(pod.command("trainer"), env=env, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run_pod


def test_an_unchanged_job_reports_from_a_restricted_namespace_with_a_quota(
    cluster, start, values, run, folder
):
    require_module("torch")
    cluster.add_namespace("rationed", "restricted")
    hard = {"limits.cpu": "8", "limits.memory": "64Gi", "requests.nvidia.com/gpu": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "rationed"}}
    cluster.apply(quota | {"spec": {"hard": hard}})
    status = json.dumps({"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})  # a controller's part
    cluster.kubectl(
        "patch", "quota", "q", "-n", "rationed", "--subresource=status", "--type=merge", "-p", status
    )
    written = pod_of_job("labelled")
    cluster.kubectl("create", "-n", "rationed", "--warnings-as-errors", "-f", "-", text=json.dumps(written))
    stored = cluster.get("rationed", "pod", "pod-1")
    assert cluster.get("rationed", "quota", "q")["status"]["used"] == hard
    assert stored["status"]["qosClass"] == "Guaranteed"
    assert {each["resources"]["requests"]["cpu"] for each in stored["spec"]["initContainers"]} == {"7999m"}
    assert values_in(stored)["STEPWATCH_RECORD"] == "/runs/llama-dpo"
    assert stored["spec"]["containers"][0]["command"] == written["spec"]["containers"][0]["command"]
    assert stored["spec"]["imagePullSecrets"] == VALUES["imagePullSecrets"]
    service = cluster.get("stepwatch", "service", "stepwatch")["spec"]["ports"][0]
    assert values_in(stored)["STEPWATCH_ADDRESS"] == f"tcp:stepwatch.stepwatch.svc:{service['port']}"

    values["trainerService"]["enabled"] = True
    objects = render(values)
    daemons_pod, daemon = start(objects)
    (folder / "train.py").symlink_to(ROOT / "tests/launch/tiny_trainer.py")
    image_env = {"PYTHONPATH": sysconfig.get_path("purelib")}  # its only way to PyTorch
    route = f"tcp:127.0.0.1:{daemons_pod.port(service['targetPort'])}"
    assert run(Pod(folder, stored, objects), image_env, STEPWATCH_ADDRESS=route) == "trained\n"
    scrape = daemon.wait_until("steps_total", 3, training_job="team/llama-dpo")
    assert scrape.value("job_info", job_namespace="team", workload="llama-dpo")


@pytest.mark.parametrize("way", ["socket", "init-container"])
def test_the_other_ways_report(cluster, start, values, run, folder, way):
    values["trainerService"]["enabled"] = True
    objects = render(values)
    daemons_pod, daemon = start(objects)
    if way == "socket":
        stored, env = admit(cluster, "open", pod_of(labels=WATCH | {"job-name": "sft"})), {}
    else:
        stored = admit(cluster, "team", pod_of_job(way, **WATCH))
        env = {"STEPWATCH_ADDRESS": f"tcp:127.0.0.1:{daemons_pod.port('trainers')}"}
        assert len(stored["spec"]["initContainers"]) == 1
    reporting = "import stepwatch\nwith stepwatch.connect().step(tokens=5): pass"
    stored["spec"]["containers"][0]["command"] = ["python", "-c", reporting]
    run(Pod(folder, stored, objects), **env)
    daemon.wait_until("tokens_total", 5, training_job="team/sft" if way == "socket" else "team/from-label")


def path_entries(*values):
    return {"env": [{"name": "PYTHONPATH", "value": value} for value in values]}


def path_from(name, **options):
    source = {"configMapKeyRef": {"name": name, "key": "PYTHONPATH", **options}}
    return {"env": [{"name": "PYTHONPATH", "valueFrom": source}]}


@pytest.mark.parametrize(
    ("keys", "in_image", "kept"),
    [
        ({}, None, []),
        ({}, "/image/a b:/image/$c", ["/image/a b", "/image/$c"]),
        (path_entries("/first", "/own:/more"), "/image", ["/own", "/more"]),
        (path_entries(""), "/image", []),
        (path_from("settings"), "/image", ["/from-map"]),
        (path_from("settings", optional=True), "/image", ["/from-map"]),
        (path_from("absent", optional=True), "/image", ["/image"]),
        ({"envFrom": [{"configMapRef": {"name": "settings"}}]}, "/image", ["/from-map"]),
        ({"envFrom": [{"configMapRef": {"name": "other"}}]}, "/image", ["/image"]),
        ({"envFrom": [{"configMapRef": {"name": "other"}}]}, None, []),
    ],
)
def test_python_has_the_path_that_it_would_have_had(cluster, run, folder, keys, in_image, kept):
    pod = Pod(folder, admit(cluster, "open", pod_of(trainer(**keys))), SETTINGS)
    shown = json.loads(run(pod, in_image and {"PYTHONPATH": in_image}))
    assert shown == [kept, kept, pod.path("trainer", "/stepwatch-client/stepwatch/__init__.py")]


def test_a_copy_that_fails_leaves_the_job_its_path_and_its_sitecustomize(cluster, run, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text("print('customized')")
    pod = Pod(folder, admit(cluster, "open", pod_of()), {})
    output = run(pod, {"PYTHONPATH": f"{folder}/site"}, own_image={"PATH": os.defpath})
    customized, shown = output.splitlines()
    assert (customized, json.loads(shown)[1:]) == ("customized", [[f"{folder}/site"], None])


@pytest.mark.parametrize(
    "labels",
    [
        {"training.kubeflow.org/job-name": "sft"},
        {"jobset.sigs.k8s.io/jobset-name": "sft", "job-name": "sft-node-0"},
        {"batch.kubernetes.io/job-name": "sft"},
        {"ray.io/cluster": "sft"},
        {"stepwatch/workload": "sft", "ray.io/cluster": "shared"},
    ],
)
def test_the_controllers_label_names_the_workload(cluster, labels):
    assert values_in(admit(cluster, "open", pod_of(labels=WATCH | labels)))["STEPWATCH_WORKLOAD"] == "sft"


def test_a_pods_own_settings_user_and_init_container_stay(cluster):
    own = {"STEPWATCH_ADDRESS": "unix:/own.sock", "STEPWATCH_WORKLOAD": "own", "POD_NAME": "own"}
    env = [{"name": name, "value": value} for name, value in own.items()]
    written = pod_of(
        trainer(env=env),
        labels=WATCH | {"job-name": "sft"},
        initContainers=[trainer("download")],
        securityContext={"runAsUser": 0},
    )
    stored = admit(cluster, "open", written)
    assert [entry for entry in stored["spec"]["containers"][0]["env"] if entry["name"] in own] == env
    assert [volume["name"] for volume in stored["spec"]["volumes"]] == ["stepwatch-client"]
    *added, last = stored["spec"]["initContainers"]
    assert (last["name"], "env" in last) == ("download", False)
    assert {container["securityContext"]["runAsUser"] for container in added} == {65532}


def test_containers_with_gpus_are_watched_unless_the_pod_says_which(cluster):
    small = trainer("proxy", resources={"limits": {"memory": "16Mi"}})
    with_gpu = trainer(resources={"limits": {"nvidia.com/gpu": 1}})
    with_claim = trainer("claimant", resources={"claims": [{"name": "gpu"}]})
    claims = [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]
    pod = pod_of(small, with_gpu, with_claim, trainer("last"), resourceClaims=claims)
    assert watched(admit(cluster, "open", pod)) == ["trainer", "claimant"]
    pod["metadata"]["annotations"] = {"stepwatch/containers": "last, trainer"}
    assert watched(admit(cluster, "open", pod)) == ["trainer", "last"]
    many = [small, *(trainer(f"t{number}") for number in range(16))]
    stored = admit(cluster, "open", pod_of(*many))
    assert len(watched(stored)) == len(many)
    assert stored["spec"]["initContainers"][0]["resources"] == {}


def test_a_pod_that_has_the_client_is_admitted_again_as_it_is(cluster):
    once = admit(cluster, "open", pod_of())
    assert admit(cluster, "open", pod_of(**once["spec"]))["spec"] == once["spec"]


@pytest.mark.parametrize(
    "pod",
    [
        pod_of(labels={}),
        pod_of(labels={"stepwatch/watch": "false"}),
        pod_of(os={"name": "windows"}),
        pod_of(annotations={"stepwatch/containers": "misspelt"}),
        pod_of(trainer(resources={"limits": {"memory": "32Mi"}})),
        pod_of(
            trainer(volumeMounts=[{"name": "a", "mountPath": "/stepwatch-client"}]), volumes=[{"name": "a"}]
        ),
    ],
    ids=["no-label", "false", "windows", "no-such-container", "too-small-to-copy", "mount-point-taken"],
)
def test_any_other_pod_starts_as_it_was_written(cluster, pod):
    spec = admit(cluster, "open", pod)["spec"]
    assert not {"initContainers", "imagePullSecrets"} & spec.keys()
    assert "env" not in spec["containers"][0]


def test_with_only_the_socket_a_namespace_that_forbids_it_is_left_alone(cluster):
    label = {"other/watch": "true"}
    values = {"injection": {"enabled": True, "label": "other/watch", "readImagePath": False}}
    install(cluster, "other", values, pod_of(labels=label))
    written = pod_of(labels=label, **pod_spec(example("labelled")))
    assert not watched(alone := admit(cluster, "team", written))
    assert "not labelled privileged" in alone["metadata"]["annotations"]["stepwatch/not-watched"]
    cluster.add_namespace("unlabelled", "privileged")
    cluster.kubectl("label", "namespace", "unlabelled", "pod-security.kubernetes.io/enforce-")
    wait_for(lambda: not watched(admit(cluster, "unlabelled", written)))  # its cluster may enforce `baseline`
    stored = admit(cluster, "open", written)
    assert [container["name"] for container in stored["spec"]["initContainers"]] == ["stepwatch-client"]
    assert values_in(stored)["STEPWATCH_ADDRESS"].startswith("unix:")

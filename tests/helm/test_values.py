"""What the chart refuses, and what its options render."""

import copy
import dataclasses
import json
import shutil

import pytest
import yaml

import stepwatch.version
from stepwatch.config.schema import Config, Thresholds
from stepwatch.jobspec.job_keys import JOB_KEYS
from tests.helm.chart import ALL_OPTIONS, CHART, pod_spec, render, template
from tests.support.programs import ROOT

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
# Their keys are the user's to choose.
FREE = {"files", "env", "labels", "annotations", "nodeSelector", "podLabels", "podAnnotations"}


def refusal(values, **options):
    done = template(values, check=False, **options)
    assert done.returncode, "it was accepted"
    return done.stderr


def sections(values):
    yield values
    for key, value in values.items():
        if isinstance(value, dict) and key not in FREE:
            yield from sections(value)


def test_an_unknown_key_is_refused_at_every_level():
    values = copy.deepcopy(DEFAULTS) | {"config": {"thresholds": {}, "jobs": [{"name": "a"}]}}
    places = [*sections(values), values["config"]["jobs"][0], values["tolerations"][0]]
    for number, place in enumerate(places):
        place[f"typo{number}x"] = "1"
    said = refusal(values)
    assert [place for number, place in enumerate(places) if f"typo{number}x" not in said] == []


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"config": {"listen": ["tcp:127.0.0.1:1"]}}, "listen"),
        ({"files": {"stepwatch.yaml": ""}}, "stepwatch.yaml"),
        ({"files": {"models/llama.json": ""}}, "models/llama.json"),
        ({"hostSocket": {"folder": "/run"}}, "folder"),
        ({"monitor": {"interval": "5m"}}, "interval"),
        (
            {"injection": {"enabled": True}, "hostSocket": {"enabled": False}},
            "needs hostSocket or trainerService",
        ),
        ({"prometheusRule": {"runbookUrl": "https://wiki.example/{{ .x }}"}}, "runbookUrl"),
        ({"runAsUser": 0}, "runAsUser"),
        ({"tls": {"clientSecret": "client"}}, "needs tls.secret"),
        ({"trainerService": {"enabled": True, "port": 10173}}, "must differ"),
    ],
)
def test_a_value_that_cannot_work_is_refused(values, word):
    assert word in refusal(values)


@pytest.mark.parametrize(("version", "served"), [("1.33.2-gke.1", "v1alpha1"), ("1.36.0", "v1")])
def test_with_no_cluster_to_ask_the_version_picks_the_policys(version, served):
    objects = render({"injection": {"enabled": True}}, version=version)
    policy = objects["MutatingAdmissionPolicy/stepwatch.stepwatch"]
    assert policy["apiVersion"] == f"admissionregistration.k8s.io/{served}"


def test_a_cluster_with_no_policies_is_told_so():
    assert "does not serve" in refusal({"injection": {"enabled": True}}, version="1.31.0")


def test_a_security_context_is_laid_over_the_charts():
    values = {
        "securityContext": {"readOnlyRootFilesystem": False, "capabilities": {"add": ["SYS_ADMIN"]}},
        "podSecurityContext": {"runAsNonRoot": False, "runAsUser": 0},
    }
    spec = pod_spec(render(values)["DaemonSet/stepwatch"])
    assert spec["containers"][0]["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": False,
        "capabilities": {"drop": ["ALL"], "add": ["SYS_ADMIN"]},
    }
    assert (
        spec["securityContext"].items() >= {"runAsNonRoot": False, "runAsUser": 0, "fsGroup": 65532}.items()
    )


def test_an_upgrade_that_reuses_the_first_releases_values_needs_no_newer_key():
    newer = ("injection", "basicAuth", "healthService", "driver", "securityContext", "podSecurityContext")
    values = dict.fromkeys((*newer, "initContainers")) | {"monitor": {"kind": "PodMonitor"}}
    assert "PodMonitor/stepwatch" in render(
        values | {"prometheusRule": {"enabled": True, "runbookUrl": None}}
    )


def test_the_schema_has_the_daemons_config_keys():
    config = json.loads((CHART / "values.schema.json").read_text())["properties"]["config"]
    thresholds, job = config["properties"]["thresholds"], config["properties"]["jobs"]["items"]
    the_charts = {"listen", "token_file"}
    assert set(config["propertyNames"]["enum"]) == {f.name for f in dataclasses.fields(Config)} - the_charts
    assert set(thresholds["propertyNames"]["enum"]) == {f.name for f in dataclasses.fields(Thresholds)}
    assert set(job["propertyNames"]["enum"]) == set(JOB_KEYS)


def test_the_tests_set_every_option():
    assert ALL_OPTIONS.keys() == DEFAULTS.keys()


def test_the_default_pod_sees_every_gpu_with_this_version():
    spec = pod_spec(render({})["DaemonSet/stepwatch"])
    (daemon,) = spec["containers"]
    assert daemon["image"] == f"stepwatch:{stepwatch.version.__version__}"
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in daemon["env"]
    assert {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"} in daemon["env"]
    assert {"key": "nvidia.com/gpu", "operator": "Exists"} in spec["tolerations"]


def test_an_existing_secret_replaces_the_generated_one():
    objects = render({"trainerService": {"enabled": True, "existingSecret": "ours"}})
    assert not [name for name in objects if name.startswith("Secret/")]
    sources = pod_spec(objects["DaemonSet/stepwatch"])["volumes"][0]["projected"]["sources"]
    assert sources[1]["secret"]["name"] == "ours"


def test_an_empty_list_of_peers_lets_nobody_in():
    policy = {"enabled": True, "metricsFrom": [], "trainersFrom": []}
    spec = render({"networkPolicy": policy, "trainerService": {"enabled": True}})["NetworkPolicy/stepwatch"][
        "spec"
    ]
    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert "ingress" not in spec
    assert spec["egress"] == [{"ports": [{"port": 443}, {"port": 6443}]}]  # the API server


@pytest.mark.parametrize("option", ["prometheusRule", "dashboards"])
def test_a_copy_that_lost_its_links_says_so(folder, option):
    copied = shutil.copytree(CHART, folder / "chart", ignore=shutil.ignore_patterns("rules", "dashboards"))
    assert "helm package" in refusal({option: {"enabled": True}}, chart=copied)


def test_the_manuals_values_give_dashboards_and_alerts():
    manual = (ROOT / "docs/kubernetes.md").read_text()
    objects = render(yaml.safe_load(manual.partition("```yaml")[2].partition("```")[0]))
    wanted = {"ServiceMonitor/stepwatch", "PrometheusRule/stepwatch", "ConfigMap/stepwatch-dashboard-fleet"}
    assert wanted <= objects.keys()

"""When a node is unhealthy, when that clears, and who is told."""

import json
import os
import socket
import subprocess
import urllib.error

import pytest

from stepwatch.devices import supervisor
from stepwatch.status import fetch as fetching
from stepwatch.views.node_health import node_health
from tests.support.daemon import fetch
from tests.support.nvml import NEEDS_RESET, NO_DRIVER, UNKNOWN
from tests.support.ports import free_port
from tests.support.programs import STEPWATCH
from tests.support.reports import status_of


def health_when(gpus, condition):
    return node_health(gpus.until(lambda seen: condition(node_health(seen))))


def after_more_passes(nvml, gpus):
    """More than it takes to read everything again. GPU 0 must answer."""
    for percent in range(1, 8):
        nvml.set(0, utilization=percent)
        gpus.gpu_until(0, lambda gpu, ratio=percent / 100: gpu.telemetry.utilization == ratio)
    return node_health(gpus.snapshot())


def test_each_fault_is_named_and_clears_when_the_gpu_takes_it_back(stand_in, watch):
    nvml = stand_in()
    nvml.set(1, ecc_corrected=900, rows_correctable=3, rows_uncorrectable=1, throttle_reasons=0x20)
    gpus = watch()
    for values, reason, text in (
        ({"recovery_action": 2}, "needs_recovery", "needs node_reboot"),
        ({"remap_failed": 1}, "row_remap_failed", "failed a row remap"),
        ({"remap_pending": 1}, "row_remap_pending", "needs a reset to remap a row"),
        ({"ecc_uncorrected": 2}, "uncorrected_ecc", "had 2 uncorrected ECC errors"),
        ({"lost": 1}, "not_answering", "does not answer"),
    ):
        assert health_when(gpus, lambda node: node.state == "healthy").line == "healthy: no fault on 2 GPUs"
        nvml.set(1, **values)
        node = health_when(gpus, lambda node: node.faults)
        assert node.faults == {nvml.uuid(1): {reason: text}}
        assert node.line == f"unhealthy: GPU 1 {text} ({nvml.uuid(1)})"
        nvml.set(1, **dict.fromkeys(values, 0))
    health_when(gpus, lambda node: node.state == "healthy")


def test_only_a_hardware_xid_counts_and_it_outlasts_nvml(stand_in, watch):
    nvml = stand_in()
    gpus = watch()
    for xid in (13, 31, 43, 45):
        nvml.xid(1, xid)
    gpus.gpu_until(1, lambda gpu: 45 in gpu.xids)
    assert node_health(gpus.snapshot()).state == "healthy"
    nvml.xid(1, 79)
    health_when(gpus, lambda node: node.faults)
    nvml.node.driver_error = NO_DRIVER
    assert node_health(gpus.until(lambda seen: not seen.nvml_up)).faults == {
        nvml.uuid(1): {"xid": "had XID 79"}
    }


def test_faults_from_before_the_daemon_count_and_a_reading_that_fails_clears_none(stand_in, watch):
    nvml = stand_in(without=("nvmlDeviceGetTotalEccErrors", "nvmlDeviceGetRemappedRows"))
    nvml.set(1, ecc_uncorrected=1, remap_failed=1, recovery_action=4)
    gpus = watch()
    before = node_health(gpus.snapshot()).faults
    assert list(before[nvml.uuid(1)]) == ["needs_recovery", "row_remap_failed", "uncorrected_ecc"]
    nvml.set(1, error=UNKNOWN, fault_in="FieldValues")
    node = after_more_passes(nvml, gpus)
    assert (node.faults, "uncorrected_ecc" in node.unchecked) == (before, True)


@pytest.mark.parametrize("event_call", ["nvmlEventSetCreate", "nvmlEventSetWait_v2"])
def test_an_nvml_that_lacks_functions_says_what_it_cannot_check(stand_in, watch, event_call):
    nvml = stand_in(without=("nvmlDeviceGetFieldValues", "nvmlDeviceGetRemappedRows", event_call))
    gpus = watch()
    assert after_more_passes(nvml, gpus).line == (
        "healthy: no fault on 2 GPUs (cannot check needs_recovery, row_remap_failed, row_remap_pending, xid)"
    )
    nvml.set(1, error=NEEDS_RESET, fault_in="Temperature")
    assert "GPU 1 needs gpu_reset" in health_when(gpus, lambda node: node.faults).line
    nvml.set(1, error=0)
    health_when(gpus, lambda node: node.state == "healthy")


def test_a_gpu_that_hangs_is_unknown_until_it_has_had_more_chances(stand_in, watch, monkeypatch):
    monkeypatch.setattr(supervisor, "HANG_SECONDS", 1)
    nvml = stand_in()
    gpus = watch()
    nvml.set(1, hang=True)
    assert health_when(gpus, lambda node: node.state != "healthy").state == "unknown"
    assert "GPU 1 does not answer" in health_when(gpus, lambda node: node.faults).line
    assert nvml.node.hangs > supervisor.SECOND_CHANCES


def health(url, *arguments):
    done = subprocess.run(
        [STEPWATCH, "health", "--url", url, *arguments],
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
        timeout=60,
    )
    assert done.stderr == ""
    return done.returncode, done.stdout


def curl(daemon):
    try:
        response = fetch(f"{daemon.url}/api/v1/health")
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def test_the_command_the_route_the_status_and_the_metrics_agree(stand_in, make_daemon):
    nvml = stand_in(gpus=5)
    nvml.node.driver_error = NO_DRIVER
    daemon = make_daemon("sample_interval_seconds: 0.1").start()
    daemon.scrape_when(lambda _: daemon.status_of("/-/ready") == 200)
    line = "unknown: NVML does not answer: Driver Not Loaded\n"
    assert (health(daemon.url), curl(daemon)) == ((2, line), (503, line))

    nvml.node.driver_error = 0
    assert daemon.wait_until("nvml_up", 1).series("gpu_fault_info") == []
    line = "healthy: no fault on 5 GPUs\n"
    assert (health(daemon.url), curl(daemon)) == ((0, line), (200, line))

    sick = nvml.uuid(3)
    nvml.xid(3, 48)
    nvml.set(3, ecc_uncorrected=1)
    scrape = daemon.wait_until("gpu_fault_info", 1, gpu=sick, reason="uncorrected_ecc")
    faults = {"xid": "had XID 48", "uncorrected_ecc": "had 1 uncorrected ECC error"}
    assert set(scrape.by("reason", "gpu_fault_info")) == set(faults)
    line = f"unhealthy: GPU 3 had XID 48 and had 1 uncorrected ECC error ({sick})\n"
    assert (health(daemon.url), curl(daemon)) == ((1, line), (503, line))
    code, text = health(f"{daemon.url}/api/v1/health", "--json")
    status = status_of(daemon)
    assert (code, json.loads(text)) == (1, status["health"])
    assert [gpu["faults"] for gpu in status["gpus"]] == [{}, {}, {}, faults, {}]
    notice = "GPU 3: NVIDIA H200 should take no job: it had XID 48"
    assert notice in fetch(daemon.url).read().decode()
    assert notice in subprocess.check_output([STEPWATCH, "status", "--url", daemon.url], text=True)

    for gpu in range(5):
        nvml.set(gpu, recovery_action=2)
    daemon.scrape_when(lambda scrape: len(scrape.series("gpu_fault_info", reason="needs_recovery")) == 5)
    assert curl(daemon)[1].endswith(f"({nvml.uuid(2)}); and 2 more GPUs\n")


def test_no_daemon_is_unknown():
    code, text = health(f"127.0.0.1:{free_port()}", "--json")
    assert (code, json.loads(text)["state"]) == (2, "unknown")


def test_a_daemon_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(fetching, "HEALTH_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = fetching.parse_url(f"127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(fetching.FetchError, match="did not answer within"):
            fetching.fetch_health(endpoint)

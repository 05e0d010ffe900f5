"""One sick GPU, or no driver, must not hide the rest."""

import pytest

from stepwatch.devices import inventory, supervisor
from stepwatch.devices.reading import GpuReading
from stepwatch.devices.supervisor import NvmlSource
from stepwatch.views.node_health import node_health
from tests.support.nvml import NEEDS_RESET, NO_DRIVER, UNKNOWN, VERSION_MISMATCH


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(supervisor, "HANG_SECONDS", 1)


@pytest.mark.parametrize(("fault", "value"), [("lost", 1), ("error", UNKNOWN), ("crash", 1), ("hang", 1)])
def test_a_sick_gpu_goes_down_alone_and_returns(stand_in, watch, fault, value):
    nvml = stand_in(gpus=3)
    gpus = watch()
    nvml.xid(1, 79)
    healthy = gpus.gpu_until(1, lambda gpu: gpu.xids)

    nvml.set(1, **{fault: value})
    seen = gpus.until_up(True, False, True, timeout=15)
    assert seen.nvml_up
    assert seen.gpus[1] == GpuReading(healthy.identity, up=False, xids=healthy.xids)
    nvml.set(2, utilization=11)
    gpus.gpu_until(2, lambda gpu: gpu.telemetry.utilization == 0.11)

    nvml.set(1, **{fault: 0})
    seen = gpus.until_up(True, True, True)
    assert (seen.sampler_restarts > 0) == (fault in ("crash", "hang"))
    assert seen.gpus[1].xids == healthy.xids
    assert seen.gpus[1].sm_active == healthy.sm_active


@pytest.mark.parametrize("call", ["", "RemappedRows", "Temperature", "GpmSampleGet"])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_error_16_from_any_call_asks_for_a_reset_until_it_stops(stand_in, watch, call, from_the_start):
    nvml = stand_in(without=("nvmlDeviceGetFieldValues",))
    nvml.set(0, fault_in=call, error=NEEDS_RESET * from_the_start)
    gpus = watch()
    nvml.set(0, error=NEEDS_RESET)
    gpus.gpu_until(0, lambda gpu: (gpu.recovery_action, gpu.up) == ("gpu_reset", bool(call)))
    for percent in range(1, 9):  # more passes than a failing call takes to be rested
        nvml.set(1, utilization=percent)
        seen = gpus.until(lambda seen, ratio=percent / 100: seen.gpus[1].telemetry.utilization == ratio)
        assert [gpu.recovery_action for gpu in seen.gpus] == ["gpu_reset", None]
    nvml.set(0, error=0)
    gpus.gpu_until(0, lambda gpu: (gpu.recovery_action, gpu.up) == (None, True))


def test_gpus_that_are_sick_from_the_start_show_as_down(stand_in, watch, impatient):
    nvml = stand_in(gpus=3)
    nvml.set(0, hang=True)
    nvml.set(1, crash=True, fault_in="GetName")
    gpus = watch()
    seen = gpus.until_up(False, False, True)
    assert [gpu.identity.uuid for gpu in seen.gpus] == ["unidentified-0", nvml.uuid(1), nvml.uuid(2)]
    nvml.set(0, hang=False)
    assert gpus.until_up(True, False, True).gpus[0].identity.uuid == nvml.uuid(0)


def test_a_gpu_that_stays_sick_is_retried_without_disturbing_the_others(stand_in, watch):
    nvml = stand_in()
    nvml.set(0, crash=True, fault_in="ComputeRunningProcesses")
    gpus = watch()
    inits = nvml.node.inits
    seen = gpus.until(lambda _: nvml.node.inits >= inits + 2)
    assert ([gpu.up for gpu in seen.gpus], seen.sampler_restarts) == ([False, True], 1)


def test_a_gpu_that_leaves_the_list_is_down_and_the_next_takes_its_index(stand_in, watch):
    nvml = stand_in()
    gpus = watch()
    nvml.set(0, uuid=nvml.uuid(1))
    nvml.node.gpu_count = 1
    seen = gpus.until_up(False, True)
    assert [gpu.identity.uuid for gpu in seen.gpus] == [nvml.uuid(0), nvml.uuid(1)]


def test_a_long_interval_does_not_hide_a_lost_gpu(stand_in, watch, monkeypatch):
    monkeypatch.setattr(supervisor, "CHECK_EVERY_SECONDS", 0.2)
    nvml = stand_in()
    gpus = watch(NvmlSource(3600))
    nvml.set(1, utilization=5)
    nvml.set(0, lost=True)
    assert gpus.until_up(False, True).gpus[1].telemetry.utilization == 1.0


def test_readings_expire_while_nvml_hangs(stand_in, watch, monkeypatch):
    monkeypatch.setattr(inventory, "STALE_AFTER_SECONDS", 0.3)
    nvml = stand_in()
    gpus = watch()
    nvml.set(0, hang=True)
    gpus.until(lambda _: nvml.node.hangs)
    seen = gpus.until_up(False, False)
    assert (seen.sampler_restarts, node_health(seen).line) == (0, "unknown: no fresh reading of 2 of 2 GPUs")


def test_a_hang_in_the_event_queue_costs_only_xids(stand_in, watch, impatient):
    nvml = stand_in()
    gpus = watch()
    nvml.node.events_hang = True
    gpus.until(lambda seen: seen.sampler_restarts)
    nvml.set(0, utilization=9)
    gpus.gpu_until(0, lambda gpu: gpu.telemetry.utilization == 0.09)


def test_no_driver_is_logged_once_and_retried(stand_in, watch, caplog):
    nvml = stand_in()
    nvml.node.driver_error = NO_DRIVER
    gpus = watch()
    seen = gpus.until(lambda _: nvml.node.inits >= 3)
    assert (seen.nvml_up, seen.problem, seen.gpus) == (False, "Driver Not Loaded", ())
    assert caplog.text.count("Driver Not Loaded") == 1
    nvml.node.driver_error = 0
    seen = gpus.until_up(True, True)
    assert (seen.nvml_up, seen.problem) == (True, None)

    nvml.node.driver_error = VERSION_MISMATCH
    assert "version mismatch" in gpus.until_up(False, False).problem


def test_a_library_that_cannot_be_loaded_is_named(stand_in, watch):
    (stand_in().folder / "libnvidia-ml.so.1").write_bytes(b"not a library")
    seen = watch().snapshot()
    assert (seen.nvml_up, seen.problem) == (False, "NVML Shared Library Not Found")


def test_a_start_that_hangs_is_given_up_and_retried(stand_in, watch, monkeypatch):
    monkeypatch.setattr(supervisor, "START_SECONDS", 1)
    nvml = stand_in()
    nvml.node.init_hangs = True
    gpus = watch()
    assert "did not answer" in gpus.snapshot().problem
    nvml.node.init_hangs = False
    gpus.until_up(True, True)

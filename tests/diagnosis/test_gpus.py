import time

import pytest

from stepwatch.devices.reading import XidCount
from stepwatch.views.status import status_of
from stepwatch.views.summary import notices
from tests.support.daemon import hello, lines, step
from tests.support.nvml import NEEDS_RESET, StandIn
from tests.support.programs import require_program
from tests.support.simulation import Simulation, on_ranks

HOT = {"throttle_reasons": frozenset({"thermal"}), "clock_hertz": {"sm": 0.9e9}}
SLOWER = {"forward": 0.25, "backward": 0.5}


def test_a_hot_gpu_explains_its_straggler():
    job = Simulation(4).train(120)
    job.set_gpu(2, **HOT)
    assert job.train(60, on_ranks(2, **SLOWER)).found == {("throttled", 2), ("straggler", 2)}
    assert "throttled (thermal)" in job.evidence("straggler", 2)


def test_a_gpu_that_was_hot_from_the_start_is_compared_with_its_peers():
    job = Simulation()
    job.set_gpu(0, **HOT)
    assert "on a peer" in job.train(60, on_ranks(0, **SLOWER)).evidence("throttled", 0)


def test_throttling_that_costs_nothing_raises_nothing():
    job = Simulation(1).train(120)
    job.set_gpu(0, **HOT)
    assert job.train(120).moments == []


def test_a_slowdown_on_a_card_at_its_usual_power_cap_is_not_throttling():
    assert Simulation(1).train(120).train(60, on_ranks(**SLOWER)).moments == [{("slowdown", 0)}]


def test_a_lowered_power_cap_is_throttling():
    job = Simulation(1).train(120)
    job.set_gpu(0, clock_hertz={"sm": 1.0e9})
    assert job.train(600, on_ranks(**SLOWER)).moments == [{("throttled", 0)}]


def test_errors_from_before_the_daemon_started_are_no_fault():
    job = Simulation(1)
    job.set_gpu(0, ecc_errors={"uncorrected": 3})
    assert job.train(30).found == set()
    job.set_gpu(0, ecc_errors={"uncorrected": 4})
    assert job.train(30).found == {("gpu_fault", 0)}


@pytest.mark.parametrize(
    ("xid", "is_fault"), [(140, True), (143, True), (149, False), (31, False), (154, False)]
)
def test_newer_xids(xid, is_fault):
    job = Simulation(1).train(5)
    job.set_gpu(0, xids={xid: XidCount(1, 0)})
    assert job.train(10).found == ({("gpu_fault", 0)} if is_fault else set())


def test_an_idle_gpu_that_asks_for_a_reset_is_in_the_status():
    job = Simulation(here=[0])
    job.set_gpu(0, recovery_action="none")
    job.set_gpu(1, recovery_action="gpu_reset")
    assert notices(status_of(job.node.snapshot())) == [
        "GPU 1: NVIDIA H200 should take no job: it needs gpu_reset."
    ]


@pytest.fixture
def node(folder, make_daemon):
    require_program("cc")
    nvml = StandIn(folder, gpus=4)
    config = "{window_seconds: 3, sample_interval_seconds: 0.2}"
    daemon = make_daemon(config, env=nvml.env).start()
    daemon.wait_until("gpu_up", 1, gpu=nvml.uuid(3))
    return nvml, daemon


def findings(scrape):
    return {(each.labels["cause"], each.labels["training_job"]) for each in scrape.series("finding")}


def test_faults_in_nvml_reach_the_jobs_on_those_gpus(node):
    nvml, daemon = node
    for gpu, name in enumerate(["own mistake", "xid", "lost", "needs reset"]):
        daemon.send(hello(name, gpu=nvml.uuid(gpu)), step())
    nvml.xid(0, 13)
    nvml.xid(1, 79)
    nvml.set(2, lost=True)
    nvml.set(3, recovery_action=1)
    expected = {("gpu_fault", "xid"), ("gpu_fault", "lost"), ("gpu_fault", "needs reset")}
    scrape = daemon.scrape_when(lambda scrape: findings(scrape) >= expected)
    assert (findings(scrape), scrape.value("gpu_xid_errors_total", xid=13)) == (expected, 1)


def test_error_16_is_a_fault_of_the_job_on_that_gpu(node):
    nvml, daemon = node
    daemon.send(hello(gpu=nvml.uuid(1)), step())
    nvml.set(1, error=NEEDS_RESET, fault_in="RemappedRows")
    scrape = daemon.scrape_when(findings)
    assert findings(scrape) == {("gpu_fault", "job")}
    assert scrape.value("gpu_recovery_action_info", gpu=nvml.uuid(1), action="gpu_reset") == 1


def test_a_slices_bare_uuid_joins_the_card_that_nvml_lists_it_under(folder, make_daemon):
    require_program("cc")
    nvml = StandIn(folder)
    nvml.set(1, mig=True)
    daemon = make_daemon(env=nvml.env).start()
    daemon.send(hello(gpu="aaaaaaaa-2222-3333-4444-000000000001"), step())
    daemon.wait_until("rank_info", 1, gpu=nvml.uuid(1))


def test_thermal_throttling_in_nvml_reaches_the_job(node):
    nvml, daemon = node
    nvml.set(0, throttle_reasons=0x20, sm_clock_mhz=600)
    daemon.wait_until("gpu_clock_hertz", 600e6, gpu=nvml.uuid(0), clock="sm")
    trainer = daemon.send(hello(gpu=nvml.uuid(0)))

    def train_and_look(scrape):
        time.sleep(0.1)
        trainer.sendall(lines(step(0.1, phases={"forward": 0.1})))
        return findings(scrape)

    assert findings(daemon.scrape_when(train_and_look)) == {("throttled", "job")}

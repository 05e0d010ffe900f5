"""Links that fail or degrade, through the real binding over the stand-in."""

import pytest

from tests.support.nvml import StandIn
from tests.support.programs import require_program
from tests.support.reports import status_of
from tests.support.waiting import wait_for


@pytest.fixture
def node(folder, make_daemon):
    require_program("cc")
    gpus = StandIn(folder, gpus=4)
    for gpu in range(4):
        gpus.set(gpu, utilization=90, nvlinks=36, nvlink_recovery=1)
    gpus.set(2, pcie_lanes=8, pcie_most_lanes=8)  # its slot has no more
    gpus.set(3, pcie_lanes=4)
    daemon = make_daemon("sample_interval_seconds: 0.1", env=gpus.env).start()
    daemon.wait_until("gpu_pcie_link_width", 4, gpu=gpus.uuid(3))
    return gpus, daemon


def test_a_pcie_link_is_judged_by_its_past_and_its_like(node):
    gpus, daemon = node

    def degraded():
        return [gpu["pcie_degraded"] for gpu in status_of(daemon)["gpus"]]

    wait_for(lambda: degraded() == [None, None, None, "PCIe has 4 of 16 lanes"], describe=degraded)
    gpus.set(0, utilization=0, pcie_generation=1, pcie_lanes=2)  # it saves power
    gpus.set(1, pcie_generation=3)
    gpus.set(2, pcie_lanes=4)
    gpus.set(3, pcie_lanes=16)
    expected = [None, "PCIe runs at generation 3 of 5", "PCIe has 4 of 8 lanes", None]
    scrape = daemon.wait_until("gpu_pcie_link_generation", 1, gpu=gpus.uuid(0))
    wait_for(lambda: degraded() == expected, describe=degraded)
    assert scrape.value("gpu_nvlink_errors_total", gpu=gpus.uuid(0), kind="recovery") == 36
    assert status_of(daemon)["health"]["state"] == "healthy"


def test_an_nvlink_xid_makes_a_gpu_sick_only_if_it_did_harm(node):
    gpus, daemon = node
    for gpu, xid in enumerate((74, 145, 74)):
        gpus.xid(gpu, xid)
    daemon.wait_until("gpu_xid_errors_total", 1, gpu=gpus.uuid(2))
    assert status_of(daemon)["health"]["state"] == "healthy"
    gpus.set(1, recovery_action=1)
    gpus.set(2, nvlinks=35)
    wait_for(
        lambda: ["xid" in gpu["faults"] for gpu in status_of(daemon)["gpus"]] == [False, True, True, False]
    )

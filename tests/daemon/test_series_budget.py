"""How many series a GPU and its rank cost. Those of the job, the daemon and DCGM are apart."""

from collections import Counter
from dataclasses import replace

import pytest

from stepwatch.config.schema import Thresholds
from stepwatch.daemon.metrics.exposition import SCOPES
from stepwatch.devices.reading import XidCount
from tests.support.fsdp_node import GB, STEP_SECONDS, FsdpNode
from tests.support.nvml import StandIn
from tests.support.programs import require_program

BUDGET, BAD_DAY_BUDGET = 120, 130
LOW_THRESHOLDS = Thresholds(input_share=0.005, optimizer_share=0.005)
FAMILIES = {
    scope.prefix + family.name
    for scope in SCOPES
    if scope.prefix == "stepwatch_" and {"gpu", "rank"} & set(scope.labels)
    for family in scope.families
}


def series_by_family(scrape):
    return Counter(sample.name for sample in scrape.samples if sample.name in FAMILIES)


def see_xids(node, *xids):
    (gpu,) = node.devices.gpus
    seen = dict.fromkeys(xids, XidCount(1, node.now + node.wall_offset))
    node.devices = replace(node.devices, gpus=(replace(gpu, xids=seen),))


def train(node, xids, leak=0, late=0):
    """It has just saved and evaluated, so that every phase and collective is in the window."""
    for number in range(1, 61):
        delay = late * (number % 5 == 0)
        node.train_a_step({0: delay}, number % 30 == 0, leak * number, STEP_SECONDS + delay)
        see_xids(node, *xids)
        node.examine()
    return node


@pytest.fixture(scope="module")
def common_day():
    """An XID, and two findings, which thresholds this low raise on a healthy job."""
    node = FsdpNode([0], 1024, thresholds=LOW_THRESHOLDS)
    return train(node, [31]).scrape()


@pytest.fixture(scope="module")
def late_stage():
    """A common day of a pipeline's rank that is late in every fifth step."""
    node = FsdpNode([0], 1024, stages=4, thresholds=LOW_THRESHOLDS)
    return train(node, [31], late=STEP_SECONDS).scrape()


@pytest.fixture(scope="module")
def bad_day():
    """The same under hybrid sharding, with a leak and three XIDs, and then a hang."""
    node = FsdpNode([0], 1024, hang_after_seconds=4 * STEP_SECONDS, thresholds=LOW_THRESHOLDS)
    node.groups = ["0", "1", "2"]
    train(node, [13, 31, 48], leak=GB)
    for _ in range(7):
        node.now += STEP_SECONDS
        node.links[0].send(
            {
                "type": "heartbeat",
                "waiting": False,
                "groups": [
                    {"group": g, "issued": 1, "reached": 1, "calls": [{"number": 1, "op": "barrier"}]}
                    for g in node.groups
                ],
            }
        )
        node.examine()
    return node.scrape()


def test_the_simulated_gpu_has_every_series_that_nvml_gives(common_day, make_daemon, folder):
    require_program("cc")
    nvml = StandIn(folder, gpus=1)
    nvml.set(0, nvlinks=18, processes={4000: GB})
    daemon = make_daemon("sample_interval_seconds: 0.2", env=nvml.env).start()
    daemon.wait_until("gpu_up", 1)
    nvml.xid(0, 31)
    simulated = {name: n for name, n in series_by_family(common_day).items() if "_gpu_" in name}
    del simulated["stepwatch_gpu_holder_info"]
    daemon.scrape_when(lambda scrape: series_by_family(scrape) == simulated)


def test_no_family_escapes_the_count(common_day, late_stage, bad_day):
    counted = {name for day in (common_day, late_stage, bad_day) for name in series_by_family(day)}
    # One is a bad slot's, one a wrong config's, one another leak's, and one replaces the collectives reached.
    # The others are of a rank that is stopped or has ended, and so has fewer series than a stalled one.
    assert FAMILIES - counted == {
        "stepwatch_gpu_pcie_link_degraded",
        "stepwatch_mfu_implausible",
        "stepwatch_rank_silent",
        "stepwatch_rank_suspended",
        "stepwatch_rank_terminated_seconds",
        "stepwatch_rank_peer_error_seconds",
        "stepwatch_host_memory_time_left_seconds",
    }
    assert {"memory_leak", "gpu_fault", "hang"} <= set(bad_day.by("cause", "finding"))


def test_a_common_day_is_within_the_budget(common_day):
    assert set(common_day.by("cause", "finding")) == {"input_bound", "optimizer_bound"}
    counts = series_by_family(common_day)
    assert counts.total() <= BUDGET, counts


def test_a_late_stage_is_within_the_budget(late_stage):
    counts = series_by_family(late_stage)
    assert counts.total() <= BUDGET, counts


def test_a_bad_day_is_within_the_budget(bad_day):
    counts = series_by_family(bad_day)
    assert counts.total() <= BAD_DAY_BUDGET, counts

import random

import pytest
from pytest import approx

from stepwatch.views.causes import told
from tests.support.simulation import GB, Simulation


def memory(held, peak, reserved=None, **keys):
    """In GB, each a number or a function of the step."""

    def record(_, number):
        sizes = {"allocated": held, "peak_allocated": peak, "reserved": reserved or peak}
        return {"memory": {k: (v(number) if callable(v) else v) * GB for k, v in sizes.items()} | keys}

    return record


def test_a_leak_gives_the_time_left():
    job = Simulation(1).train(60, keys=memory(lambda n: 20 + 0.05 * n, lambda n: 50 + 0.05 * n))
    assert job.moments == [{("memory_leak", 0)}]
    steps_left = (150 - 50) / 0.05 - job.steps
    assert job.value("memory_time_left_seconds") == approx(steps_left * 0.5, rel=0.05)


@pytest.mark.parametrize("size", ["samples", "tokens"])
def test_memory_that_grows_with_the_batches_is_no_leak(size):
    held = memory(lambda n: 20 + 0.05 * n, lambda n: 50 + 0.05 * n)
    job = Simulation(1).train(60, keys=lambda rank, n: {**held(rank, n), size: 10 * n})
    assert job.moments == []


@pytest.mark.parametrize("window", [5, 60])
@pytest.mark.parametrize(("growth", "moments"), [(0.02, [{("memory_leak", 0)}]), (0.002, [])])
def test_with_capacity_unknown_a_short_window_sees_the_same_leaks(window, growth, moments):
    job = Simulation(1, window_seconds=window)
    job.set_gpu(0, memory_total_bytes=None)
    assert job.train(60, keys=memory(lambda n: 20 + growth * n, 50)).moments == moments


def test_a_slow_leak_shows_under_noise():
    noise = random.Random(0)
    keys = memory(lambda n: 20 + 0.001 * n + noise.uniform(0, 0.3), lambda n: 50 + 0.001 * n)
    assert Simulation(1).train(900, keys=keys).moments == [{("memory_leak", 0)}]


@pytest.mark.parametrize(
    "held",
    [
        lambda n: 20 + 10 * (n > 100),
        lambda n: 20 + random.Random(n).uniform(0, 5),
        lambda n: 20 + 2 * min(n, 5),
        lambda n: 20 + 1e-6 * n,
    ],
    ids=["one jump", "noise", "warm-up", "too slow to matter"],
)
def test_what_is_no_leak(held):
    assert Simulation(1).train(600, keys=memory(held, 60, 64)).moments == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (memory(20, 50, 120), "fragmentation"),
        (memory(20, 105, 148, retries=1), "fragmentation"),
        (memory(20, 143, 146), "oom_risk"),
        (memory(20, 38, 39, capacity=40 * GB), "oom_risk"),
    ],
)
def test_the_ways_to_run_out_are_told_apart(keys, cause):
    assert Simulation(1).train(120, keys=keys).moments == [{(cause, 0)}]


def test_another_process_on_the_gpu_is_a_risk():
    job = Simulation(1)
    job.set_gpu(0, memory_used_bytes=147 * GB)
    assert "outside its allocator" in job.train(60, keys=memory(20, 50, 52)).evidence("oom_risk", 0)


@pytest.mark.parametrize(("ratio", "moments"), [(1.05, []), (1.4, [{("memory_over_prediction", 0)}])])
def test_a_peak_well_over_the_prediction_is_named(ratio, moments, gpt2):
    job = Simulation(1, jobs=gpt2)
    predicted = job.node.scrape().value("memory_predicted_peak_bytes") / GB
    assert job.train(60, keys=memory(2, ratio * predicted)).moments == moments


def test_out_of_memory_outlives_the_process_and_a_restart():
    job = Simulation(1).train(30, keys=memory(20, 60))
    job.links[0].send({"type": "bye", "error": "torch.OutOfMemoryError"}).close()
    assert ("out_of_memory", 0) in job.wait(300).found
    job.launch("second")
    assert job.train(120).found == {("out_of_memory", 0)}
    assert job.train(300).found == set()


def test_a_failed_allocation_that_the_script_survives_shows_for_a_window():
    job = Simulation(1).train(30).train(0.1, keys=memory(20, 60, out_of_memory=1))
    assert job.train(90).moments == [{("out_of_memory", 0)}, set()]


def after_loading(least_peak, **keys):
    """Loading peaked at 145 of the GPU's 150 GB, and the allocator has kept it all."""
    sizes = {"allocated": 2, "least_peak": least_peak, "setup_peak": 145, "reserved": 147}
    return lambda *_: {"memory": {name: count * GB for name, count in sizes.items()} | keys}


def test_a_peak_from_loading_raises_nothing_and_is_not_published_as_the_peak(gpt2):
    job = Simulation(1, jobs=gpt2)
    job.set_gpu(0, memory_used_bytes=148 * GB)
    assert job.train(120, keys=after_loading(5)).moments == []
    assert job.value("memory_setup_peak_bytes") == 145 * GB
    for name in ("memory_peak_allocated_bytes", "memory_prediction_ratio", "efficiency_memory_ratio"):
        assert job.value(name) is None


def test_nor_does_its_cache_once_the_script_has_reset_the_peak():
    job = Simulation(1).train(1, keys=after_loading(30))
    assert job.train(120, keys=memory(20, 40, 147)).moments == []


@pytest.mark.parametrize("keys", [after_loading(143), after_loading(100, retries=1)])
def test_a_lower_bound_can_still_show_a_risk(keys, gpt2):
    job = Simulation(1, jobs=gpt2).train(120, keys=keys)
    assert job.found == {("oom_risk", 0), ("memory_over_prediction", 0)}
    assert all("or more" in told(each).evidence for each in job.findings.values())

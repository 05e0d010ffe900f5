from itertools import pairwise

import pytest

from stepwatch.devices.replay import ReplaySource


def test_the_replayed_copy_is_within_a_tenth_of_its_true_rate():
    source = ReplaySource(1)
    readings = map(source.reading_at, range(10, 15))  # the recording's host_to_device load
    assert [gpu.bandwidth["pcie", "receive"] for gpu in readings] == pytest.approx([54.8e9] * 5, rel=0.1)


def test_a_replay_says_that_it_is_one_and_moves_on(watch):
    gpus = watch(ReplaySource(0.05))
    seen = gpus.snapshot()
    (first,) = seen.gpus
    assert (seen.nvml_up, first.up, first.source) == (False, True, "replay")
    assert "replayed" in first.identity.model
    gpus.gpu_until(0, lambda gpu: gpu.energy_joules > first.energy_joules)


def test_energy_keeps_rising_over_laps_and_agrees_with_power():
    source = ReplaySource(1)
    readings = [source.reading_at(tick / 4) for tick in range(4 * 120)]
    assert all(a.energy_joules < b.energy_joules for a, b in pairwise(readings))
    mean_watts = sum(gpu.power_watts for gpu in readings) / len(readings)
    assert readings[-1].energy_joules / 120 == pytest.approx(mean_watts, rel=0.05)
    assert source.snapshot().readings_rejected == {}

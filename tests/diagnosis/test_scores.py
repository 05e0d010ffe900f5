import pytest
from pytest import approx

from stepwatch.devices.reading import GpuIdentity, MigSlice
from tests.support.daemon import hello
from tests.support.simulation import GB, Simulation, on_ranks

GPT2_STEP = on_ranks(data=0, forward=0.022, backward=0.025, optimizer=0.001, communication=0)


def tokens(count):
    return lambda *_: {"tokens": count}


def lost(job, rank=0):
    by_cause = job.node.scrape().by("cause", "lost_seconds_total", rank=rank)
    return {cause: seconds for cause, seconds in by_cause.items() if seconds}


def test_mfu_of_gpt2_on_an_h200_matches_the_flop_that_pytorch_counted(gpt2):
    job = Simulation(1, jobs=gpt2).train(10, GPT2_STEP, tokens(8 * 1024))
    counted = approx(7.154e12 / 0.048 / 989e12, rel=0.03)
    assert job.value("mfu_ratio") == counted
    assert job.value("model_flop_total") / job.value("peak_flop_total") == counted
    assert job.value("mfu_implausible") is None
    assert job.value("tokens_per_second") == approx(8192 / 0.048)
    assert job.value("energy_per_token_joules") == approx(690 * 0.048 / 8192)


def test_an_mfu_above_one_is_flagged_and_not_clamped(gpt2):
    job = Simulation(1, jobs=gpt2).train(2, GPT2_STEP, tokens(80 * 1024))
    assert (job.value("mfu_ratio"), job.value("mfu_implausible")) == (approx(1.5, rel=0.03), 1)


def test_an_unknown_gpu_has_no_mfu(gpt2):
    job = Simulation(1, jobs=gpt2)
    job.set_gpu(0, identity=GpuIdentity("GPU-0", 0, "NVIDIA Z900"))
    assert job.train(2, GPT2_STEP).value("mfu_ratio") is None


def test_every_second_is_booked_once():
    job = Simulation().train(300, on_ranks(1, backward=0.8))
    assert job.value("goodput_ratio") == approx(0.47)
    assert job.value("wall_seconds_total") == approx(job.steps)
    assert job.value("productive_seconds_total") + sum(lost(job).values()) == approx(job.steps)
    assert lost(job)["straggler"] == approx(0.5 * job.steps, rel=0.06)
    assert "straggler" not in lost(job, rank=1)


def test_an_idle_gpu_is_neither_goodput_nor_efficient_and_one_hiccup_raises_nothing():
    job = Simulation(1).train(70, keys=lambda *_: {"forward_idle": 0.1, "backward_idle": 0.1})
    assert (job.found, job.value("goodput_ratio")) == ({("host_bound", 0)}, approx(0.54, abs=0.01))
    assert lost(job)["host_bound"] == approx(0.2 * job.steps)
    assert job.value("efficiency_compute_ratio") == approx(0.27 / 0.49)
    job = Simulation(1).train(
        15,
        lambda _, number: {"forward": 2.9} if number == 9 else {},
        lambda _, number: {"forward_idle": 2.8 if number == 9 else 0.01},
    )
    assert job.end().node.status().findings == []


def test_goodput_falls_in_a_hang_which_is_booked_as_it_goes_and_only_once():
    job = Simulation(1, hang_after_seconds=20).train(60)
    assert job.wait(30).value("goodput_ratio") == approx(0.5, abs=0.05)
    assert job.wait(70).value("goodput_ratio") == 0
    assert lost(job)["hang"] == approx(100, abs=1)
    job.links[0].send({"type": "step", "seconds": 100.5, "phases": {"forward": 100.2, "backward": 0.3}})
    assert job.value("wall_seconds_total") == approx(job.node.now - 1000, abs=1)
    assert job.value("productive_seconds_total") == approx(0.47 * job.steps, abs=2)


def test_a_restart_and_the_steps_that_it_redoes_are_lost():
    job = Simulation(1).train(100)
    job.links[0].close()
    job.wait(40).launch("second")
    job.steps -= 50
    job.wait(10).train(100)
    assert lost(job)["restart"] == approx(50, abs=1)
    assert lost(job)["redone"] == approx(50 * 0.47, abs=0.5)
    assert job.value("productive_seconds_total") == approx(0.47 * job.steps, abs=0.5)
    assert job.value("wall_seconds_total") == approx(job.node.now - 1000, abs=1)


def test_another_run_of_the_same_name_is_no_restart():
    job = Simulation(1).train(100)
    job.links[0].send({"type": "bye"}).close()
    job.wait(40).launch("second")
    job.steps = 0
    assert lost(job.train(100)).keys() <= {"startup", "input", "communication", "other"}


def test_a_replayed_graph_is_productive_and_what_it_hides_is_absent(gpt2):
    job = Simulation(jobs=gpt2)
    job.train(70, keys=lambda *_: {"phases": {"data": 0.05, "graph": 0.45}})
    assert (job.moments, job.value("goodput_ratio")) == ([], approx(0.9, abs=0.01))
    assert job.value("productive_seconds_total") == approx(0.45 * job.steps)
    assert job.value("mfu_ratio") > 0
    for term in ("compute", "communication", "parameter_update", "overall"):
        assert job.value(f"efficiency_{term}_ratio") is None
    assert job.value("step_wait_seconds") is None
    assert job.value("lost_seconds_total", cause="communication") is None


def test_a_rank_that_is_late_for_its_graph_is_the_straggler():
    phases = [{"data": 0.01, "graph": 0.49}, {"data": 0.09, "graph": 0.41}]
    job = Simulation().train(60, keys=lambda rank, _: {"phases": phases[rank]})
    assert job.moments == [{("straggler", 1)}]


SLICE = "aaaaaaaa-1111-2222-3333-444444444444"


@pytest.mark.parametrize(
    ("named", "multiprocessors", "share"),
    [(SLICE, 33, 0.25), (f"MIG-{SLICE}", 33, 0.25), (SLICE, None, None), ("GPU-0", 33, None)],
)
def test_a_rank_on_a_mig_slice_joins_its_gpu_and_has_the_slices_size(named, multiprocessors, share, gpt2):
    job = Simulation(1, jobs=gpt2)
    piece = MigSlice(f"MIG-{SLICE}", int(10 * GB), multiprocessors)
    job.set_gpu(0, identity=GpuIdentity("GPU-0", 0, "NVIDIA H200", mig_slices=(piece,)))
    job.links[0].send(hello("job", gpu=named, attempt="first"))
    job.train(60, keys=lambda *_: {"tokens": 8192, "memory": {"peak_allocated": 9.5 * GB}})
    assert job.value("rank_info", gpu="GPU-0") == 1
    assert job.value("mfu_ratio") == (share and approx(7.154e12 / 0.5 / (share * 989e12), rel=0.03))
    assert (("oom_risk", 0) in job.found) == (named != "GPU-0")

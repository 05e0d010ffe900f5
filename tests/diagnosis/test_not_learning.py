import pytest

from tests.support.simulation import USUAL, Simulation

COMPUTE = USUAL["forward"] + USUAL["backward"] + USUAL["optimizer"]


def wasting(key, when):
    return lambda rank, step: {key: int(when(rank, step))}


def test_it_goes_on_the_rank_that_saw_it_first_and_the_time_is_lost():
    job = Simulation(ranks=3).train(90, keys=wasting("not_finite", lambda rank, step: step > 20 - rank % 2))
    assert job.moments == [{("not_learning", 1)}]
    assert "from step 20 on" in job.evidence("not_learning", 1)
    assert job.value("goodput_ratio") == pytest.approx(0, abs=1e-6)
    lost = job.value("lost_seconds_total", cause="not_learning")
    assert lost == pytest.approx((job.steps - 29) * COMPUTE, abs=COMPUTE)
    job.train(70, keys=wasting("not_finite", lambda *_: False))
    assert not job.found
    assert job.value("goodput_ratio") > 0.9


def test_when_all_skip_it_goes_on_the_rank_with_the_bad_loss():
    def keys(rank, step):
        return {"skipped": int(step > 20), "not_finite": int(step > 20 and rank == 1)}

    assert Simulation().train(40, keys=keys).found == {("not_learning", 1)}


def test_a_few_updates_that_get_through_do_not_hide_it():
    job = Simulation().train(60, keys=wasting("skipped", lambda _, step: step % 15 > 0))
    assert job.moments == [{("not_learning", 0)}]


@pytest.mark.parametrize(
    "keys",
    [
        wasting("skipped", lambda _, step: step <= 33),
        wasting("skipped", lambda _, step: step % 2),
        wasting("not_finite", lambda _, step: step % 30 < 3),
        lambda _, step: {"skipped": int(step <= 33), "not_finite": int(step <= 33)},
        lambda _, step: {"steps": 500, "skipped": 50} if step == 20 else {"skipped": int(step == 21)},
    ],
)
def test_overflows_that_pass_are_healthy(keys):
    job = Simulation().train(60, keys=keys)
    assert "not_learning" not in {cause for found in job.moments for cause, _ in found}
    assert job.value("lost_seconds_total", cause="not_learning") is None


def test_a_stage_that_sees_no_loss_loses_its_time_too():
    job = Simulation(stages=[0, 1]).train(80, keys=lambda rank, _: {"not_finite": 1} if rank else {})
    assert job.found == {("not_learning", 1)}
    assert job.value("goodput_ratio", rank=0) == pytest.approx(0, abs=1e-6)


def test_a_job_that_has_ended_had_one_spell():
    job = Simulation().train(30, keys=wasting("not_finite", lambda *_: True)).end().wait(5)
    job.node.engine.conclude()
    ((_, _, finding),) = job.node.engine.findings()
    assert (finding.cause, len(finding.episodes)) == ("not_learning", 1)

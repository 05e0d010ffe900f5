from pytest import approx

from tests.cuda.scenarios import watch
from tests.support.trial import QUICK_VERDICTS

STEPS = 25


def test_waiting_for_a_heavy_stage_is_communication_and_the_stage_is_named(make_daemon):
    run = watch(make_daemon(QUICK_VERDICTS).start(), "uneven_stages.py", STEPS, pace=200)
    run.assert_ended_well()
    assert set(run.findings) == {("stage_imbalance", 1)}, run.findings
    assert run.scrape.by("rank", "steps_total") == {"0": STEPS, "1": STEPS}
    assert run.scrape.by("rank", "tokens_total") == {"0": STEPS * 16 * 1024}
    light, heavy = (rank["phase_seconds"] for rank in run.ranks)
    assert heavy["forward"] == approx(4 * light["forward"], rel=0.25)
    assert light["communication"] > 0.5 * sum(light.values())

from tests.cuda.scenarios import watch
from tests.cuda.sizes import LAYERS, PRODUCT_SECONDS, TOKENS, WIDTH
from tests.support.trial import QUICK_VERDICTS

PLAIN, REPLAYS = 8, 100  # the replays take three times the hang limit


def test_replays_of_a_whole_step_are_steps_and_progress_with_no_split_into_phases(make_daemon):
    run = watch(make_daemon(QUICK_VERDICTS).start(), "replayed.py", PLAIN, REPLAYS, ranks=1)
    run.assert_ended_well()
    assert run.findings == {}
    run.assert_counted(PLAIN + REPLAYS, TOKENS)
    a_step = run.scrape.value("model_flop_total") / (PLAIN + REPLAYS)
    assert a_step == 6 * TOKENS * LAYERS * WIDTH**2  # as counted in the plain steps
    seconds, forward = run.phase_seconds(0), LAYERS * PRODUCT_SECONDS
    # Only the plain steps have these phases. The margin is for the first, in which PyTorch sets itself up.
    assert 0.9 * PLAIN * forward < seconds["forward"] < (PLAIN + REPLAYS / 2) * forward
    assert 0.9 * PLAIN * 2 * forward < seconds["backward"] < (PLAIN + REPLAYS / 2) * 2 * forward
    assert run.scrape.value("step_duration_seconds_sum") > REPLAYS * 3 * forward

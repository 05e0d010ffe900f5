from dataclasses import replace

import pytest

from tests.gpu.test_small_jobs import run
from tests.support.torch_jobs import printed_facts, when_ended


@pytest.mark.parametrize("kind", ["busy", "syncs", "launches"])
def test_the_idle_share_is_within_5_points_of_what_the_profilers_kernels_leave(machine, daemon, kind):
    if not machine.is_real and kind != "launches":
        pytest.skip("one job shows that this runs")
    machine = replace(machine, trainer_variables=machine.trainer_variables | {"STANDIN_PACE": "1"})
    (watched,) = printed_facts(
        run(machine, daemon, machine.script("idling.py", kind, 15 if machine.is_real else 3))[0]
    )
    scrape = when_ended(daemon)
    lost = scrape.by("cause", "lost_seconds_total")
    productive = scrape.value("productive_seconds_total")
    ours = 1 - productive / (productive + lost.get("host_bound", 0) + lost["other"] + lost["gc"])
    if not machine.is_real:
        assert ours > 0.5
        pytest.skip("only a GPU has kernels for the profiler")
    (profiled,) = printed_facts(
        run(machine, daemon, machine.script("idling.py", kind, "profiled"), watched=False)[0]
    )
    theirs = 1 - profiled["busy"] / watched["step"]
    print(f"{kind}: idle for {ours:.1%}, and {theirs:.1%} by the profiler")
    assert ours == pytest.approx(theirs, abs=0.05)

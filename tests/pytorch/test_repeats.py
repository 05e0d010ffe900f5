import json

from tests.support.programs import ROOT


def test_repeated_steps_are_counted_and_timed_exactly_through_any_interruption(watch_script, folder):
    path = ROOT / "tests/pytorch/repeating.py"
    scrape, facts = watch_script(
        f"import runpy; runpy.run_path({str(path)!r})", STEPWATCH_RECORD=str(folder / "run")
    )
    assert facts["repeats"] > facts["steps"] / 4
    lines = [json.loads(line) for file in folder.glob("run/rank-*") for line in file.read_text().splitlines()]
    steps = [line for line in lines if line.get("type") == "step"]
    for name in ("steps", "tokens", "not_finite"):
        assert sum(step.get(name, 0) for step in steps) == facts[name]
    phases = scrape.by("phase", "phase_seconds_total")
    assert phases["data"] > facts["spent"]["data"]
    assert {"forward", "backward", "optimizer", "evaluation", "checkpoint"} <= set(phases)

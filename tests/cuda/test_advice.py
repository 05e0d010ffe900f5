"""What to change first in real jobs, side by side for one import of PyTorch."""

import pytest
from pytest import approx

from stepwatch.report.build import report_of
from stepwatch.views.report import text
from tests.cuda.scenarios import JOBS, environment
from tests.support.programs import require_module
from tests.support.torch_jobs import printed_facts
from tests.support.trial import trial_under
from tests.support.waiting import wait_for


def place(script, comment):
    lines = (JOBS / script).read_text().splitlines()
    return f"{script}:{next(number for number, line in enumerate(lines, 1) if comment in line)}"


WASTE = {
    "cleanup": (
        "gc_pauses",
        f"Remove the gc.collect() at {place('wasteful.py', '# the collection')}, "
        f"and the empty_cache() at {place('wasteful.py', '# the emptying')}.",
    ),
    "evaluation": ("evaluation_bound", "Evaluate less often: every 50 steps, not every 10."),
    "restart": ("input_bound", "Set persistent_workers=True on the DataLoader."),
    "two_epochs": ("input_bound", "Set persistent_workers=True on the DataLoader."),
    "rebuilt": ("input_bound", "Build the DataLoader once"),
    "no_workers": ("input_bound", "on the DataLoader, which has num_workers=0."),
}
LOADING = place("filling.py", "# the loading")
MEMORY = {
    "trainer": ("in evaluation, where it grew batch by batch", "Set eval_accumulation_steps"),
    "evaluation": ("in evaluation, where it grew batch by batch", "outputs to the CPU"),
    "gradients": ("in evaluation, where it grew batch by batch", "torch.no_grad()"),
    "evaluation_batch": ("in evaluation, with no growth", "Evaluate in smaller batches"),
    "leak": ("134.2 MB a step", "Stop keeping GPU tensors"),
    "late_leak": ("134.2 MB a step", "Stop keeping GPU tensors"),
    "long_batch": ("5.0 times the usual size", "Truncate"),
    "growing_batches": ("times the usual size", "Truncate"),
    "resume": (
        f"2.1 GB that is no part of the model's state has been held since it was loaded at {LOADING}",
        LOADING,
    ),
    "resume_in_place": ("An allocation of 4.0 GB failed", "Halve the micro-batch"),
    "too_large": ("An allocation of 4.0 GB failed", "Halve the micro-batch"),
}


def side_by_side(commands, has_gpu=True, **settings):
    """The reports, and the seconds that each script measured."""
    with trial_under(None) as trial:
        variables = environment(trial.daemon, gpus=1, **settings) if has_gpu else {"CUDA_VISIBLE_DEVICES": ""}
        launcher = trial.start_side_by_side(commands, **variables)
        wait_for(lambda: launcher.process.poll() is not None, 240)
        seconds = {facts["name"]: facts["seconds"] for facts in printed_facts(launcher.output)}
        return {name: (report_of(trial.daemon.folder / name), seconds.get(name)) for name in commands}


@pytest.fixture(scope="module")
def wasteful():
    def both_forms(kinds):
        forms = ((kind, form) for kind in kinds for form in ("", "fixed"))
        return {kind + form: [1, str(JOBS / "wasteful.py"), kind + form, kind, form] for kind, form in forms}

    on_cpu = side_by_side(both_forms(WASTE.keys() - {"cleanup"}), has_gpu=False)
    return on_cpu | side_by_side(both_forms(["cleanup"]))


@pytest.fixture(scope="module")
def filled():
    require_module("transformers")
    commands = {kind: [1, str(JOBS / "filling.py"), kind] for kind in MEMORY}
    return side_by_side(commands, memory_bytes=24 * 10**9, pace=0, alone=True)


@pytest.mark.parametrize("kind", WASTE)
def test_the_first_change_is_the_fix_and_wins_what_it_promised(wasteful, kind):
    (report, before), (_, after), (cause, words) = wasteful[kind], wasteful[kind + "fixed"], WASTE[kind]
    first = report.jobs[0].changes[0]
    assert (first.cause, words in first.change) == (cause, True), text.summary(report)
    assert first.gain_seconds == approx(before - after, rel=1 / 3)


@pytest.mark.parametrize("kind", WASTE)
def test_the_fixed_form_raises_nothing(wasteful, kind):
    causes = {each.cause for each in wasteful[kind + "fixed"][0].findings}
    assert causes <= {"small_batch"}  # the card is nearly empty


@pytest.mark.parametrize("kind", MEMORY)
def test_why_memory_ran_out(filled, kind):
    (report, _), (why, change) = filled[kind], MEMORY[kind]
    summary = text.summary(report)
    assert why in next((each.evidence for each in report.findings if each.cause == "out_of_memory"), ""), (
        summary
    )
    first, *others = report.jobs[0].changes
    assert (first.cause, change in first.change) == ("out_of_memory", True), summary
    assert not any("larger micro-batch" in each.change or each.comes_first for each in others), summary

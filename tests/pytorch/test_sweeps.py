import re
import sys

import msgspec
from pytest import approx

from stepwatch.report.build import report_of
from stepwatch.views.report import text
from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.reports import status_of
from tests.support.standin import standin_environment
from tests.support.torch_jobs import run_job, run_source
from tests.support.waiting import wait_for


def trials_in(jobs):
    """Trials past the limit have a job for each that runs at one time, and count as one here."""
    found = [(job["ranks"][0]["steps"], job["description"]["parameters"]) for job in jobs]
    rest = sum(steps for steps, parameters in found if parameters is None)
    return sorted(pair for pair in found if pair[1]) + [(rest, None)] * bool(rest)


def names_of(jobs):
    return {job["name"].partition("+~")[0].rstrip("+") for job in jobs}


def when_all_ended(daemon):
    wait_for(lambda: all(job["ended"] for job in status_of(daemon)["jobs"]))
    return status_of(daemon)


def test_each_model_of_a_sweep_is_a_trial_and_one_job_is_never_split(daemon, subtests):
    from tests.pytorch.sweeps import EXPECTED

    _, errors = run_job(daemon, [sys.executable, "-m", "tests.pytorch.sweeps"])
    assert complaints(errors) == []
    status = when_all_ended(daemon)
    assert not status["daemon"]["messages_rejected"]
    failed = {each["job"] for each in status["findings"] if each["active"] and each["cause"] == "rank_lost"}
    assert failed == {"grid_of_commands/trial-2"}
    for name, expected in EXPECTED.items():
        with subtests.test(name):
            report = report_of(daemon.folder / name)
            recorded = msgspec.to_builtins(report.jobs)
            live = [job for job in status["jobs"] if job["name"].partition("/")[0] == name]
            assert trials_in(recorded) == trials_in(live) == expected
            assert names_of(recorded) == names_of(live)
            accumulations = {job["description"]["gradient_accumulation"] for job in recorded}
            assert "gan" in name or accumulations <= {1, None}
            assert (report.run.job, report.run.ranks, report.run.trials) == (name, 1, len(expected))
            assert report.run.failed_trials == (name == "grid_of_commands")
            assert len(expected) == 1 or len(report.run.attempts) == 1 + ("probe" in name)
            summary = text.summary(report)
            assert len(summary.splitlines()) <= text.SUMMARY_LINES
            assert (f"{sum(steps for steps, _ in expected)} in all" in summary) == (len(expected) > 1)
    assert len(list((daemon.folder / "past_the_limit").iterdir())) == 101


def test_a_grid_of_commands_completes_though_a_trial_failed(daemon):
    source = """
        import subprocess, sys

        for trial in "" if sys.argv[1:] else "12":
            subprocess.run([sys.executable, __file__, trial], stderr=subprocess.DEVNULL)
        for trial in sys.argv[1:]:
            import torch

            model = torch.nn.Linear(8, 8)
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(10 * int(trial)):
                model(torch.ones(4, 8)).sum().backward()
                optimizer.step()
            assert trial == "2"
    """
    _, summary = run_source(daemon, source, STEPWATCH_RECORD=str(daemon.folder / "run"))
    wait_for(lambda: report_of(daemon.folder / "run").run.outcome == "completed")
    assert "30 in all, over 2 trials, of which 1 failed" in summary
    assert not re.search("restart|attempt|redone", summary)


def test_a_trial_has_the_keys_and_the_mfu_of_its_own_model(daemon, folder):
    require_module("transformers")
    source = """
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        def trial(width, length):
            sizes = dict(hidden_size=width, intermediate_size=4 * width, vocab_size=1024)
            with torch.device("cuda"):
                model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=8, **sizes))
            optimizer = torch.optim.AdamW(model.bfloat16().parameters())
            ids = torch.zeros(4, length, dtype=torch.long, device="cuda")
            for _ in range(8):
                model(input_ids=ids, labels=ids).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            return model, optimizer

        trial(256, 1024)
        folds = [trial(4096, 1024) for _ in range(2)]
        trial(256, 512)
    """
    run_source(daemon, source, **standin_environment(folder, alone=True))
    jobs = {job["name"]: job for job in when_all_ended(daemon)["jobs"]}
    small, large, kept, last = (jobs.pop(name) for name in ("job", *(f"job/trial-{n}" for n in (2, 3, 4))))
    assert not jobs
    assert kept["description"] | {"name": None} == large["description"] | {"name": None}
    assert last["description"]["parameters"] == small["description"]["parameters"] < 3e6
    assert (large["description"]["sequence_length"], last["description"]["sequence_length"]) == (1024, 512)
    for job in (small, large, kept, last):
        scores, keys = job["scores"], job["description"]
        assert job["ranks"][0]["figures"]["tokens_total"] == 8 * 4 * keys["sequence_length"]
        assert scores["mfu"] == approx(6 * keys["parameters"] * scores["tokens_per_second"] / 989e12, rel=0.5)
    assert last["ranks"][0]["memory"]["peak_allocated_bytes"] is None  # the large one's hides it

import msgspec

from stepwatch.views.report.comparison import Change, Comparison, FindingChange, KeyChange, as_text, compare
from tests.support.documents import finding, job, report, scores

BEFORE = report(job(), findings=[finding("straggler"), finding("gc_pauses")], id="old")
FASTER = job(
    scores=scores(goodput=0.9, step_seconds=0.5, tokens_per_second=16384),
    description={"precision": "bf16", "micro_batch_size": 4, "shard_size": 8},
)
AFTER = report(FASTER, findings=[finding("oom_risk", 0), finding("gc_pauses")])


def test_it_holds_the_figures_the_findings_and_the_keys_that_changed():
    comparison = compare(AFTER, BEFORE)
    [changes] = comparison.jobs
    assert comparison.run.id == "old"
    assert changes.figures["step_seconds"] == Change(before=1.0, after=0.5)
    assert changes.figures["mfu"] == Change(0.41, None)
    assert "joules_per_token" not in changes.figures
    assert changes.keys == {"micro_batch_size": KeyChange(2, 4), "shard_size": KeyChange(None, 8)}
    assert changes.findings["straggler"] == FindingChange([1], [])
    assert msgspec.json.decode(msgspec.json.encode(comparison), type=Comparison) == comparison


def test_the_text_gives_each_change_and_none_for_what_is_unknown():
    lines = {" ".join(line.split()) for line in as_text(compare(AFTER, BEFORE)).splitlines()}
    assert lines >= {
        "step 1 s 500 ms -50.0%",
        "goodput 80.0% 90.0% +10.0 points",
        "MFU 41.0% -",
        "straggler rank 1 none gone",
        "oom_risk none rank 0 new",
        "gc_pauses rank 1 rank 1 same",
        "micro_batch_size 2 4",
    }


def test_only_jobs_are_paired_whatever_their_names_and_others_by_name():
    assert "new, against old" in as_text(compare(report(job("new")), report(job("old"))))
    several = compare(report(job("a"), job("b")), report(job("c"), job("b")))
    assert ([each.job for each in several.jobs], several.new_jobs, several.gone_jobs) == (["b"], ["a"], ["c"])
    assert "no job in common" in as_text(compare(report(), BEFORE))


def test_figures_are_judged_before_they_are_rounded_and_the_duration_is_the_headlines():
    slower, before = report(job(), duration_seconds=149), report(job(), duration_seconds=121)
    lines = {" ".join(line.split()) for line in as_text(compare(slower, before)).splitlines()}
    assert lines >= {"duration 121 s 149 s +23.1%", "steps 600 600 same"}

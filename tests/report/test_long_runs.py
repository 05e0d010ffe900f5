"""A long run's findings are dated by its data, whenever the replay's ticks fall."""

import re
import time

import pytest
from pytest import approx

from benchmarks import recorded_runs
from stepwatch.report import files, replay, ticks
from stepwatch.report.build import report_of
from stepwatch.views.report import html, text
from stepwatch.views.report.wording import finding_groups
from tests.support.long_runs import HOUR, START, fault, write_run

RESOLUTION = 512 / HOUR
GB = 1e9


@pytest.fixture(autouse=True)
def few_ticks_in_utc(monkeypatch):
    """As few as the largest run gets."""
    monkeypatch.setattr(ticks, "RANK_TICKS", 1)
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def entries(report):
    return [
        (
            group.first.cause,
            group.ranks,
            [(at - START) / HOUR for span in group.first.episodes for at in span],
        )
        for group in finding_groups(report)
    ]


def hours(*moments):
    return approx(moments, abs=RESOLUTION)


def memory(allocated=lambda _: 20, peak=lambda _: 40):
    def figures(hour, _):
        return {"allocated": allocated(hour) * GB, "peak_allocated": peak(hour) * GB, "capacity": 80 * GB}

    return fault(0, 25, keys={"memory": figures})


@pytest.mark.parametrize(("ranks", "slow", "extra"), [(256, 201, 0.18), (8, 0, 0.2)])
def test_a_straggler_from_nine_to_eleven_is_told_so_and_no_more_precisely(tmp_path, ranks, slow, extra):
    run = write_run(tmp_path, fault(9, 11, [slow], backward=4 * extra), ranks=ranks, resolution=256)
    report = report_of(run)
    assert entries(report) == [("straggler", f"rank {slow}", approx([9, 11], abs=256 / HOUR))]
    assert "lasted 2 h, from 2026-12-30 09:00 to 11:00 UTC (to within 5 min)" in text.full(report, 200)
    peer = report.jobs[0].ranks[1].time.lost_seconds
    assert peer["straggler"] == approx(2 * HOUR * extra / (1 + extra), rel=0.1)


@pytest.mark.parametrize("begin", [0.4, 7.77, 13.01, 23.3])
@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("straggler", {"ranks": [2], "backward": 0.7}),
        ("input_bound", {"data": 1.3}),
        ("gc_pauses", {"gc": 0.5}),
        ("optimizer_bound", {"optimizer": 2}),
        ("untracked_time", {"other": 4}),
        ("communication_bound", {"communication": 2}),
        ("checkpoint_bound", {"checkpoint": 2}),
        ("slowdown", {"forward": 1.4}),
        ("not_learning", {"keys": {"not_finite": lambda _, steps: steps}}),
    ],
)
def test_half_an_hour_in_a_day_is_found_and_dated(tmp_path, cause, change, begin):
    report = report_of(write_run(tmp_path, fault(begin, begin + 0.5, **change), ranks=3, noise=0.05))
    assert [(found, when) for found, _, when in entries(report)] == [(cause, hours(begin, begin + 0.5))]


def test_a_slowdown_that_lasts_most_of_the_day_does_not_pass_for_the_usual_speed(tmp_path):
    report = report_of(write_run(tmp_path, fault(1, 22, forward=1.4), ranks=2))
    assert entries(report) == [("slowdown", "ranks 0-1", hours(1, 22))]


def test_memory_is_dated_too(tmp_path):
    full = write_run(tmp_path / "full", memory(peak=lambda hour: 79 if 5 < hour < 6 else 40), ranks=1)
    assert entries(report_of(full)) == [("oom_risk", "rank 0", hours(5, 6))]
    leaky = memory(lambda hour: max(20, 3 * hour - 10), lambda hour: max(30, 3 * hour))
    (leak,) = report_of(write_run(tmp_path / "leaky", leaky, ranks=1)).findings
    assert leak.cause == "memory_leak"
    assert abs(leak.started - START - 10 * HOUR) <= leak.precision_seconds < HOUR


def test_stragglers_at_different_hours_are_entries_of_their_own(tmp_path):
    faults = fault(3, 4, [1], backward=0.8), fault(15, 16, [1], backward=1.6), fault(16, 17, [2, 3], data=0.8)
    report = report_of(write_run(tmp_path, *faults))
    assert entries(report) == [
        ("straggler", "rank 1", hours(3, 4)),
        ("straggler", "rank 1", hours(15, 16)),
        ("straggler", "ranks 2-3", hours(16, 17)),
    ]
    works = [re.search(r"works (\S+) s", each.evidence)[1] for each in report.findings if each.rank == 1]
    assert list(map(float, works)) == approx([4.6, 5.4], abs=0.02)
    assert report.jobs[0].ranks[1].causes == ["straggler"]
    assert (
        html.render(report).count('class="card finding') == text.full(report, 200).count("At the time") == 3
    )


def test_an_attempt_too_short_to_be_a_stretch_has_its_last_verdict(tmp_path):
    write_run(tmp_path, fault(0, 1, data=2), ranks=1, hours=0.015, resolution=4)
    write_run(tmp_path, ranks=1, begin=1)
    assert entries(report_of(tmp_path)) == [("input_bound", "rank 0", hours(0, 0.015))]


def test_each_attempt_is_judged_and_marked(tmp_path):
    write_run(tmp_path, fault(2, 3, [1], backward=1), ranks=4, hours=8)
    write_run(tmp_path, fault(20, 20.5, [2], backward=1), ranks=4, begin=10)
    found = entries(report := report_of(tmp_path))
    assert found == [("straggler", "rank 1", hours(2, 3)), ("straggler", "rank 2", hours(20, 20.5))]
    chart = html.render(report).partition("chart steps")[2].partition("<details")[0]
    labels = {label: float(place) for place, label in re.findall(r'<text x="([\d.]+)%"[^>]*>([^<]+)', chart)}
    assert [labels[key] for key in ("06:00", "attempt 2")] == approx([25, 1000 / 24], abs=0.1)
    gap = re.search(r'gap" d="M([\d.]+) 0H([\d.]+)', chart).groups()
    assert list(map(float, gap)) == approx([8000 / 24, 10000 / 24], abs=1)


@pytest.mark.parametrize(("resolution", "length"), [(512, 24), (32, 2), (4, 0.4)])
def test_healthy_noisy_runs_with_hiccups_raise_nothing(tmp_path, resolution, length):
    hiccups = [fault(length * part, length * part + 0.001, [1], data=3) for part in (0.3, 0.7)]
    for seed, noise in enumerate((0.01, 0.1, 0.3)):
        run = write_run(tmp_path, *hiccups, hours=length, resolution=resolution, noise=noise, seed=seed)
        assert report_of(run).findings == []


def test_summing_the_newest_steps_of_many_ranks_changes_no_figure(tmp_path, monkeypatch):
    recorded_runs.write_run(tmp_path, ranks=2, seconds=600, fault=(490, 560))
    whole = report_of(tmp_path)
    monkeypatch.setattr(replay, "THINNED_FROM_FILES", 1)
    thinned = report_of(tmp_path)
    (before,), (after,) = whole.findings, thinned.findings
    assert before.precision_seconds < after.precision_seconds < 10
    assert after.episodes == [approx(before.episodes[0], abs=2)]
    for one, other in zip(whole.jobs[0].ranks, thinned.jobs[0].ranks, strict=True):
        assert (other.steps, other.step_number, other.memory) == (one.steps, one.step_number, one.memory)
        for key in ("figures", "phase_seconds", "bus_bandwidth_bytes_per_second"):
            assert getattr(other, key) == approx(getattr(one, key))
        assert other.scores.goodput == approx(one.scores.goodput)


def test_work_is_averaged_over_steps_so_it_is_no_longer_than_the_step(tmp_path):
    report = report_of(write_run(tmp_path, fault(0, 12, forward=16), ranks=2))
    work = float(re.search(r"worked longest: (\S+) s a step", html.render(report))[1])
    assert work == approx(report.jobs[0].scores.step_seconds - 0.2, abs=0.02)


@pytest.mark.parametrize(
    ("limit", "said"),
    [("MAX_RANKS", "has 3 ranks"), ("MAX_FILES", "has 3 files"), ("MAX_RUN_BYTES", "holds 3.0 kB")],
)
def test_a_run_past_a_limit_is_refused_before_it_is_read(tmp_path, monkeypatch, limit, said):
    monkeypatch.setattr(files, limit, 2)
    for rank in range(3):
        (tmp_path / f"rank-{rank}-0.jsonl").write_text("?" * 1000)
    with pytest.raises(files.UnreadableRunError, match=f"{said}, and a report reads up to 2"):
        report_of(tmp_path)

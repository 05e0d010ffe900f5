"""A rehearsal's step time, cost and search."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from stepwatch.parsing.errors import ConfigError
from stepwatch.rehearsal.search import read_values, with_values
from tests.support.rehearsals import rehearse, try_rehearsal

SCRIPT = Path(__file__).with_name("jobs") / "timed.py"
FLOP_A_ROW = 11 * 2 * 8192**2  # the first layer's input needs no gradient


def line_of(text):
    return next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if text in line)


@pytest.fixture(scope="module")
def answer():
    return rehearse("--total-steps", "1M", "--price", "2.5", "--", sys.executable, SCRIPT, 8192)


def test_the_step_is_its_phases_and_its_lines_and_gives_the_runs_cost(answer):
    step, ends = answer["step_seconds"], answer["step_seconds_range"]
    assert ends["low"] < step < ends["high"]
    assert sum(answer["phase_seconds"].values()) == approx(step) == sum(answer["bound_seconds"].values())
    assert answer["bound_seconds"]["arithmetic"] == approx(8192 * FLOP_A_ROW / 760e12, rel=0.15)
    assert answer["time_by_line"][0]["line"] == line_of("the products")
    assert answer["mfu"] == approx(8192 * FLOP_A_ROW / step / 989e12)
    assert (answer["samples_per_second"], answer["tokens_per_second"]) == (approx(8192 / step), None)
    assert (answer["total_hours"], answer["total_cost"]) == approx(
        (step * 1e6 / 3600, 2.5 * step * 1e6 / 3600)
    )


def test_a_sync_is_listed_with_what_a_replayed_graph_wins(answer):
    (sync,) = answer["costly_syncs"]
    replayed = rehearse("--", sys.executable, SCRIPT, 8192, "graph")
    assert (sync["line"], replayed["costly_syncs"]) == (line_of("the sync"), [])
    assert sync["seconds"] == approx(answer["step_seconds"] - replayed["step_seconds"], rel=0.1)


def test_a_search_marks_the_fastest_and_the_cheapest_that_fit_and_outlives_a_failure(answer):
    options = (
        "--gpu",
        "H100",
        "--gpu",
        "4090",
        "--price",
        "9",
        "--price",
        "0.3",
        "--vary",
        "R=8192,400000,none",
    )
    done = try_rehearsal("--json", *options, "--", sys.executable, SCRIPT, "{R}")
    tries = {(each["gpu"]["name"], each["varied"]["R"]): each for each in json.loads(done.stdout)}
    assert (done.returncode, len(tries), "exit code 1" in tries["RTX 4090", "none"]["error"]) == (0, 6, True)
    assert tries["H100 80GB", "8192"]["step_seconds"] == answer["step_seconds"]
    assert [key for key, each in tries.items() if each["is_fastest"]] == [("H100 80GB", "400000")]
    assert [key for key, each in tries.items() if each["is_cheapest"]] == [("RTX 4090", "8192")]
    too_large = tries["RTX 4090", "400000"]
    assert (too_large["verdict"], too_large["would_fit"]["gpu"]) == ("does_not_fit", "H100 80GB")
    assert 100_000 < too_large["would_fit"]["micro_batch_size"] < 300_000


def test_a_range_is_searched_for_the_largest_that_fits():
    done = try_rehearsal("--gpu", "4090", "--vary", "N=1..3", "--", sys.executable, SCRIPT, "{N}00000")
    rows = [line.split()[2:4] for line in done.stdout.splitlines() if line.startswith("RTX 4090")]
    assert rows == [["2", "fits"], ["3", "does"]], done.stdout


@pytest.mark.parametrize(
    ("option", "why"),
    [
        ("B", "neither"),
        ("C=1,2", "changes nothing"),
        ("B=9..1", "upwards"),
        ("B=" + ",".join(map(str, range(65))), "most"),
    ],
)
def test_a_bad_search_is_refused(option, why):
    with pytest.raises(ConfigError, match=why):
        read_values([option], ["--batch={B}"], 1)


def test_only_named_braces_are_replaced():
    assert with_values('{"a": {B}} {C}', {"B": "{C}"}) == '{"a": {C}} {C}'

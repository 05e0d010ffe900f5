"""The values that a rehearsed script sees, and what the answer says of those that are not true."""

import json
import math
import socket
import sys
from pathlib import Path

import pytest

from tests.support.programs import require_module
from tests.support.rehearsals import rehearse

JOBS = Path(__file__).with_name("jobs")


def run(job, folder, *flags):
    """The job reports over a socket, as its files do not outlive the rehearsal."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = sys.executable, JOBS / job, server.getsockname()[1]
        answer = rehearse("--steps", "50", "--allow-network", *flags, "--", *command, cwd=folder)
        server.settimeout(5)
        with server.accept()[0] as connection, connection.makefile() as report:
            return json.load(report) | {"assumptions": answer["assumptions"]}


def line_of(comment):
    lines = (JOBS / "values.py").read_text().splitlines()
    return f"values.py:{next(number for number, text in enumerate(lines, 1) if text.endswith(comment))}"


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return run("values.py", tmp_path_factory.mktemp("values"), "--world-size", "4")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    require_module("trl")
    return run("steered_trainers.py", tmp_path_factory.mktemp("trainers"))


def test_integer_work_gives_what_the_cpu_does(seen):
    on_gpu, on_cpu = seen["integer_work"]
    assert on_gpu == on_cpu


def test_the_allocator_is_asked_for_the_same_as_with_no_values(seen):
    with_values, without = seen["requests"]
    assert with_values == without
    assert len(without) > 200


def test_collectives_take_every_rank_to_hold_the_same(seen):
    own, total = [3, 5], [12, 20]
    assert seen["collectives"] == [total, own, total, own * 4, own * 4, total, [3] * 4, own * 4]


def test_stale_nans_skip_no_update(seen):
    assert all(map(math.isfinite, seen["update"]["logged"]))
    assert (seen["update"]["scale"], seen["update"]["states"]) == (256, 2)


def test_a_recomputed_forward_repeats_its_draws(seen):
    first, first_again, second, second_again = seen["random"]["draws"]
    assert first == first_again != second == second_again
    assert seen["random"]["cpu_is_untouched"]


def test_experts_are_chosen_evenly(seen, trained):
    assert seen["loads"] == [16] * 8
    assert seen["kept"] == [64] * 128
    assert trained["loads"] == [8] * 8


def test_only_lines_that_read_untrue_values_are_listed_and_only_a_few(seen):
    places = [word.rstrip(")") for each in seen["assumptions"] for word in each.split() if ".py:" in word]
    marked = map(line_of, ("# a number", "# a choice", "# a flag"))
    assert places == [*marked, *(f"more{number}.py:1" for number in range(4))]
    for words in ("further lines", "taken to be finite", "other ranks"):
        assert sum(words in each for each in seen["assumptions"]) == 1


def test_transformers_builds_a_mask_only_for_a_padded_batch(trained):
    assert trained["padded"] == [{"shape": [4, 6], "is_masked": True}] * 2
    assert trained["full"] == [{"shape": [4, 6], "is_masked": False}] * 2
    assert trained["padded_updates"] == trained["full_updates"] == 2


def test_dpo_trains_on_both_answers_of_each_pair(trained):
    assert [(fed["shape"][0], fed["is_masked"]) for fed in trained["dpo"]] == [(8, True)] * 2


def test_grpo_generates_valid_tokens_to_the_full_length(trained):
    assert [len(tokens) for tokens in trained["completions"]] == [8] * 8
    assert all(2 <= token < 256 for tokens in trained["completions"] for token in tokens)
    assert any("full length" in each for each in trained["assumptions"])


def test_the_trainers_are_steered_by_no_unknown_flag(trained):
    assert not [each for each in trained["assumptions"] if "not computed" in each]

import os
import shutil
import time
from pathlib import Path

import pytest

from stepwatch.runs import folders, growth

SAMPLE = Path(__file__).parent / "samples/version-1"


def aged(run, days):
    for path in (*run.iterdir(), run):
        os.utime(path, (time.time() - days * 86400,) * 2)
    return run


def ended_run(runs, name, days):
    run = shutil.copytree(SAMPLE, runs / name)
    (run / folders.MARK).touch()
    return aged(run, days)


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def launch(user, *flags):
    return user.stepwatch("run", *flags, "--", "true").stderr


def test_a_launch_deletes_nothing(user):
    ended_run(user.runs, "ancient", 1000)
    before = files_under(user.runs)
    launch(user)
    assert before < files_under(user.runs)


def test_old_runs_are_listed_and_deleted_and_nothing_else_is(user):
    old = ended_run(user.runs, "old", 91)
    ended_run(user.runs, "recent", 89)
    next(ended_run(user.runs, "written-since", 91).glob("rank-*")).touch()
    (ended_run(user.runs, "annotated", 91) / "notes.txt").write_text("mine")
    (ended_run(user.runs, "named", 91) / folders.MARK).unlink()
    (user.runs / "link").symlink_to(ended_run(user.folder, "elsewhere", 91))
    (foreign := user.runs / "foreign").mkdir()
    (foreign / "rank-0.jsonl").write_text('{"loss": 1}\n')
    (foreign / folders.MARK).touch()
    aged(foreign, 91)
    before, doomed = files_under(user.folder), files_under(old)

    listed = user.stepwatch("prune", "--older-than", "90d", "--dry-run").stdout
    assert "Would delete old (91 days old" in listed
    assert files_under(user.folder) == before

    said = user.stepwatch("prune", "--older-than", "90d").stdout
    assert said == listed.replace("Would delete", "Deleted")
    assert "Kept annotated: it holds notes.txt" in said
    assert said.splitlines()[-1].startswith("Deleted 1 run in")
    assert (files_under(user.folder), old.exists()) == (before - doomed, False)


@pytest.mark.slow
def test_a_live_run_is_kept_however_long_it_has_been_silent(user):
    process = user.start(user.script("train(); pause()"))
    assert process.stdout.readline() == "paused\n"
    [run] = user.runs.iterdir()
    aged(run, 100)
    assert "it is still running" in user.stepwatch("prune", "--older-than", "0d").stdout
    process.communicate("\n", timeout=60)
    assert user.report()["run"]["outcome"] == "completed"
    user.stepwatch("prune", "--older-than", "0d")
    assert not run.exists()


@pytest.mark.parametrize(("days", "is_kept"), [(6, True), (8, False)])
def test_a_silent_rank_on_another_machine_may_be_suspended_for_a_week(user, days, is_kept):
    run = ended_run(user.runs, "elsewhere", 0)
    file = next(run.glob("rank-*"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:10]))
    aged(run, days)
    user.stepwatch("prune", "--older-than", "1d")
    assert run.exists() is is_kept


@pytest.mark.parametrize("age", ["90", "6m", "-1d", "soon", ""])
@pytest.mark.slow
def test_an_age_that_could_be_misread_is_refused(user, age):
    run = ended_run(user.runs, "old", 91)
    assert "90d" in user.stepwatch("prune", f"--older-than={age}", code=2).stderr
    assert run.exists()


def test_with_no_runs_there_is_nothing_to_prune(user):
    assert user.stepwatch("prune", "--older-than", "2 weeks").stdout.startswith("Deleted 0 runs")


@pytest.mark.slow
def test_large_runs_are_told_of_once_and_again_when_they_have_grown_back(user):
    def grow(name):
        run = ended_run(user.runs, name, 0)
        with (run / "rank-9-1.jsonl").open("wb") as file:
            file.truncate(growth.MANY_BYTES)
        aged(run, 100)

    assert "prune" not in launch(user)
    grow("first")
    assert launch(user, "--quiet") == ""
    assert ["over 1 GB of runs" in launch(user) for _ in range(2)] == [True, False]
    user.stepwatch("prune", "--older-than", "90d")
    grow("second")
    assert "stepwatch prune --older-than 90d" in launch(user)


def test_many_small_runs_are_told_of_too(folder):
    for number in range(growth.MANY_RUNS):
        (folder / str(number)).mkdir()
    assert growth.notice(folder) is None
    (folder / "last").mkdir()
    assert "holds 201 runs" in growth.notice(folder)

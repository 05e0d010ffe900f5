"""Simulated ranks on other machines, in simulated time, with real files and the real leader."""

import os
import random

import pytest

from stepwatch.launch.watching import Plan
from stepwatch.runs import format, notes
from stepwatch.watcher.leader import Leader
from stepwatch.watcher.lease import STALE_POLLS, Lease
from stepwatch.watcher.tail import Tail
from stepwatch.wire.lines import encode

RANKS = 3


class Job:
    """A step and a heartbeat each second. The hang limit is 30 s."""

    def __init__(self, folder, draw):
        (folder / "c.yaml").write_text("hang_after_seconds: 30")
        plan = Plan(True, True, str(folder / "c.yaml"), ["hang"], 1, None, None, False, "/")
        self.folder, self.now, self.still, self.log, self.told = folder, 0, 0, [], []
        self.leader = Leader(plan, folder, set(), self.log.append, self.told.append, lambda: self.now + 5e5)
        self.skews = [draw.uniform(-7200, 7200) for _ in range(RANKS)]
        self.unwritten, self.stalled = [b""] * RANKS, set()
        for rank, skew in enumerate(self.skews):
            header = {"format": format.FORMAT, "version": 1, "started": 1.7e9 + skew, "host": f"n{rank}"}
            self.unwritten[rank] += encode(header)
            self.add(rank, type="hello", v=1, job="train", rank=rank, world_size=RANKS, attempt=f"a{rank}")

    def add(self, number, **message):
        self.unwritten[number] += format.line(self.now, message)

    def second(self, is_watched=True):
        for rank in set(range(RANKS)) - self.stalled:
            with (path := self.folder / f"rank-{rank}-a.jsonl").open("ab") as file:
                file.write(self.unwritten[rank])
            os.utime(path, (1.7e9 + self.now + self.skews[rank],) * 2)
            self.unwritten[rank] = b""
        if is_watched:
            self.leader.poll()
        self.now += 1

    def train(self, seconds, **phases):
        for _ in range(seconds):
            phases = {"forward": 0.9, **(phases if self.still else {})}
            for rank in range(RANKS):
                self.add(rank, type="step", seconds=1 + self.still, phases=phases)
                self.add(rank, type="heartbeat", phase="forward", still_seconds=0.1)
            self.still = 0
            self.second()

    def stand(self, seconds, phase):
        """Rank 0 is in that phase, and the others wait for it."""
        for _ in range(seconds):
            self.still += 1
            for rank in range(RANKS):
                place = (
                    {"phase": "communication", "waiting": True}
                    if rank
                    else {"phase": phase, "waiting": False}
                )
                self.add(rank, type="heartbeat", still_seconds=self.still, **place)
            self.second()

    def suspend(self, seconds, is_watched):
        note = format.line(self.now, {"type": "heartbeat", "phase": "suspended"})
        for _ in range(seconds):
            self.still += 1
            self.second(is_watched)
        for rank in range(RANKS):
            self.unwritten[rank] += note
            self.add(rank, type="heartbeat", phase="forward", still_seconds=self.still)
        self.second()

    @property
    def is_ended(self):
        return bool(notes.read(notes.path_of(self.folder, notes.END_ORDER)))


@pytest.mark.parametrize("seed", range(12))
def test_healthy_runs_are_never_ended_and_a_hang_after_them_is(tmp_path, seed):
    job = Job(tmp_path, draw := random.Random(seed))
    job.train(20)
    for event in draw.sample(["save", "suspension", "stalled disk", "save that stalls the disk"], 3):
        seconds = draw.randint(40, 300)
        job.stalled = set(draw.sample(range(RANKS), draw.randint(1, RANKS))) if "stall" in event else set()
        if event == "suspension":
            job.suspend(seconds, is_watched=draw.random() < 0.5)
        elif "save" in event:
            job.stand(seconds, "checkpoint")
        else:
            job.train(seconds)
        job.stalled = set()
        job.train(draw.randint(1, 30), checkpoint=job.still * ("save" in event))
        assert not job.is_ended, (event, job.log)
    job.train(70)
    job.stand(600, "data")  # its pauses so far have stretched the limit
    assert job.is_ended, job.log


def test_a_stalled_disk_is_no_finding_and_a_hang_is_told_in_time(tmp_path):
    job = Job(tmp_path, random.Random(0))
    for stalled in (set(), {0, 1, 2}, set(), {1}, set()):
        job.stalled = stalled
        job.train(100)
    assert job.log == []
    job.stand(18, "data")
    assert ["stall on rank 0" in each for each in job.log] == [True]
    job.stand(20, "data")
    assert (job.is_ended, [each["cause"] for each in job.told]) == (True, ["hang"])


def test_a_node_that_has_vanished_is_waited_for_as_long_as_a_save(tmp_path):
    job = Job(tmp_path, random.Random(0))
    job.train(20)
    job.stalled = {0}
    job.stand(1790, "data")
    assert (job.is_ended, len(job.told)) == (False, 1)
    job.stand(20, "data")
    assert job.is_ended


def test_a_finding_that_comes_and_goes_is_told_ever_more_seldom(tmp_path):
    job = Job(tmp_path, random.Random(0))
    for _ in range(12):  # an hour
        for _ in range(150):
            for rank in range(RANKS):
                job.add(rank, type="step", seconds=1, phases={"data": 0.7, "forward": 0.3})
                job.add(rank, type="heartbeat", phase="data", still_seconds=0.1)
            job.second()
        job.train(150)
    assert ["input_bound on ranks 0-2" in each for each in job.log] == [True] * 3


def test_a_rewritten_file_gives_only_its_new_lines(tmp_path):
    def lines(times, kind="step"):
        return b"".join(format.line(at, {"type": kind, "pad": "x" * 99}) for at in times)

    header, tail = encode({"format": format.FORMAT, "version": 1, "started": 1}), Tail(tmp_path / "f")
    tail.path.write_bytes(header + lines([0], "hello") + lines(range(1, 2000)) + b'{"at":20')
    assert len(tail.read()) == 2000
    tail.path.write_bytes(header + lines([0], "hello") + lines([*range(1, 1000, 8), *range(1000, 2600)]))
    assert tail.read() == (lines([0], "hello") + lines(range(2000, 2600))).splitlines()
    assert tail.read() == []


def test_one_watcher_leads_until_it_falls_silent(tmp_path):
    first, second = (Lease(tmp_path / f"command-{name}.jsonl", "role") for name in "ab")
    assert [(first.keep(), second.keep()) for _ in range(3 * STALE_POLLS)] == [
        (True, False)
    ] * 3 * STALE_POLLS
    assert [second.keep() for _ in range(STALE_POLLS)][-2:] == [False, True]
    assert not first.keep()
    second.hand_over()
    assert first.keep()

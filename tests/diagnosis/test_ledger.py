"""Seeded runs with stalls, signals, crashes, resumes and daemon restarts, before a daemon and a report."""

import json
import random
from collections import Counter

import pytest
from pytest import approx

from stepwatch.report.build import report_of
from tests.support.daemon import hello
from tests.support.node import Node
from tests.support.simulation import USUAL, Simulation

EPOCH = 1.8e9
STEP = sum(USUAL.values())
ENDS = {
    "completed": {},
    "terminated": {"signal": "SIGTERM"},
    "interrupted": {"signal": "SIGINT", "error": "KeyboardInterrupt"},
    "failed": {"error": "ValueError", "exit_code": 1},
    "lost": {"crash": "SIGSEGV"},
}


class Run:
    """Its ranks do what the Python client does, on a clock of their own. `true` has the job's seconds."""

    def __init__(self, folder, size):
        self.node, self.folder, self.size = Node(), folder, size
        self.started, self.true, self.number, self.reached = self.node.now, Counter(), 0, 0
        self.attempts, self.next_beat = [], self.node.now + 1

    def launch(self, startup):
        self.true["restart" if self.attempts else "startup"] += startup
        self.attempts.append({"first_step": self.number + 1})
        self.links, self.books, self.totals, self.warm_up = {}, {}, Counter(), None
        self.wait(startup)
        self.began = self.moved_at = self.node.now
        self.hellos = [
            hello(
                "job",
                rank,
                world_size=self.size,
                run="a",
                attempt=len(self.attempts),
                startup_seconds=startup,
            )
            for rank in range(self.size)
        ]
        header = {"format": "stepwatch-run", "version": 1, "started": EPOCH + self.began}
        for rank, greeting in enumerate(self.hellos):
            self.write(rank, header)
            self.write(rank, {"at": 0, **greeting})
        self.connect()

    def connect(self):
        for rank, greeting in enumerate(self.hellos):
            keys = {"elapsed_seconds": self.node.now - self.began, "books": self.books.get(rank, {})}
            if self.totals:
                keys |= {"totals": self.summed(self.totals), "warm_up": self.warm_up}
            self.links[rank] = self.node.connect(greeting | keys)

    def summed(self, totals):
        phases = {phase: totals[phase] for phase in USUAL}
        return {
            "steps": totals["steps"],
            "step": self.number,
            "seconds": sum(phases.values()),
            "phases": phases,
        }

    def restart_daemon(self):
        now, self.node = self.node.now, Node()
        self.node.now = now
        self.connect()

    def write(self, rank, line):
        with (self.folder / f"rank-{rank}-{len(self.attempts)}.jsonl").open("a") as file:
            print(json.dumps(line), file=file)

    def send(self, message):
        for rank, link in self.links.items():
            self.write(rank, {"at": self.node.now - self.began, **message})
            if reply := link.send(message).reply():
                self.books[rank] = json.loads(reply)["books"]

    def wait(self, seconds, phase=None):
        until = self.node.now + seconds
        while self.next_beat <= until:
            self.node.now, self.next_beat = self.next_beat, self.next_beat + 1
            if phase:
                self.send(
                    {"type": "heartbeat", "phase": phase, "still_seconds": self.node.now - self.moved_at}
                )
            self.node.examine()
        self.node.now = until

    def stand_still(self, seconds, phase, daemon_restarts):
        self.true["hang"] += seconds
        self.wait(seconds / 2, phase)
        if daemon_restarts:
            self.restart_daemon()
        self.wait(seconds / 2, phase)

    def train(self, steps, held=None):
        for _ in range(steps):
            self.wait(STEP, "backward")
            phases = Counter(USUAL) + Counter(held)
            self.number, self.moved_at, held = self.number + 1, self.node.now, None
            self.true["productive" if self.number > self.reached else "redone"] += 0.47
            self.true.update(input=0.01, communication=0.02)
            self.reached = max(self.reached, self.number)
            self.totals.update(phases, steps=1)
            self.warm_up = self.summed(self.totals) if self.totals["steps"] <= 5 else self.warm_up
            self.send({"type": "step", "step": self.number, "seconds": phases.total(), "phases": phases})

    def end(self, how, unfinished):
        if how in ("interrupted", "failed") and unfinished:  # Python unwinds, and the client reports the rest
            self.send({"type": "step", "steps": 0, "seconds": sum(unfinished.values()), "phases": unfinished})
        self.send({"type": "bye", **ENDS[how]})
        for link in self.links.values():
            link.close()
        self.links = {}
        self.attempts[-1] |= {"last_step": self.number, "outcome": how.replace("interrupted", "terminated")}


def drawn(folder, seed):
    dice = random.Random(seed)
    run = Run(folder, dice.choice([1, 2, 4]))
    for attempts_left in reversed(range(dice.randint(1, 3))):
        run.launch(dice.uniform(1, 60))
        run.train(dice.randint(12, 60))
        for _ in range(dice.randint(0, 2)):
            stall = {dice.choice(["data", "forward", "backward"]): dice.choice([5, 12, 40, 320])}
            run.stand_still(*stall.values(), *stall, daemon_restarts=dice.random() < 0.3)
            run.train(dice.randint(6, 60), stall)
            if dice.random() < 0.3:
                run.restart_daemon()
                run.train(dice.randint(3, 30))
        how = dice.choice([each for each in ENDS if each != "completed" or not attempts_left])
        stall = {"forward": dice.choice([8, 40, 320])} if how != "completed" and dice.random() < 0.5 else {}
        if stall:
            run.stand_still(*stall.values(), *stall, daemon_restarts=dice.random() < 0.3)
        run.end(how, stall)
        if attempts_left:
            gap = dice.uniform(0, 100)
            run.true["restart"] += gap
            run.wait(gap)
            run.number -= dice.randint(0, 10)
    return run


@pytest.mark.parametrize("seed", range(40))
def test_a_daemon_and_a_report_account_for_every_second_alike(folder, seed):
    run = drawn(folder, seed)
    report, (live,) = report_of(folder), run.node.status().jobs
    wall = run.node.now - run.started
    for job in (live, *report.jobs):
        assert (job.duration_seconds, job.outcome) == (approx(wall, abs=0.01), run.attempts[-1]["outcome"])
        assert job.scores.step_seconds == approx(STEP, rel=0.01)
        for rank in job.ranks:
            booked = {"productive": rank.time.productive_seconds, **rank.time.lost_seconds}
            assert sum(booked.values()) == approx(wall, abs=0.01) == rank.time.wall_seconds
            assert booked == approx({cause: run.true[cause] for cause in booked | run.true}, abs=0.1)
    assert live.scores.goodput == approx(report.jobs[0].scores.goodput, abs=0.005)
    assert live.cause == report.run.cause
    keys = ("first_step", "last_step", "outcome")
    assert [{key: getattr(each, key) for key in keys} for each in report.run.attempts] == run.attempts


def still(job, seconds, phase="forward", ranks=None):
    """With no ranks given, all stand still."""
    for second in range(1, seconds + 1):
        job.wait(1, {rank: {"phase": phase, "still_seconds": second} for rank in job.here} | (ranks or {}))
    return job


def pause(job, seconds, phase):
    still(job, seconds, phase).wait(STEP)
    for link in job.links.values():
        link.send(
            {"type": "step", "seconds": STEP + seconds, "phases": Counter(USUAL) + Counter({phase: seconds})}
        )
    return job.train(10)


def shown(job):
    return job.node.status(whole_run=True).jobs[0]


def test_a_stuck_job_shows_at_once_and_its_counter_follows():
    job = still(Simulation(1).train(30), 5)
    (live,) = job.node.status().jobs
    assert (live.state, live.scores.tokens_per_second, live.scores.step_seconds) == (
        "stalled",
        0,
        approx(STEP),
    )
    assert job.value("lost_seconds_total", cause="hang") == approx(5, abs=1)
    assert job.train(2).node.status().jobs[0].state == "running"


def test_a_wait_for_a_peer_that_saves_is_no_hang():
    job = still(Simulation().train(30), 40, "communication", {0: {"phase": "checkpoint", "still_seconds": 9}})
    assert (shown(job).state, shown(job).time.lost_seconds["hang"]) == ("running", 0)


def test_a_pause_that_keeps_coming_back_is_the_jobs_own_way():
    job = pause(pause(Simulation(1).train(30), 6, "data"), 7, "data")
    assert shown(job).time.lost_seconds["hang"] == approx(13)
    lost = shown(pause(job, 6, "data")).time.lost_seconds
    assert (lost["hang"], lost["input"]) == (0, approx(19 + 0.01 * (job.steps + 3)))
    assert shown(still(job, 6, "data")).state == "running"


def test_what_follows_the_last_step_of_a_clean_run_is_no_hang_and_spares_its_goodput():
    job = shown(still(Simulation(1).train(30), 20, "other").end())
    assert (job.time.lost_seconds["hang"], job.time.lost_seconds["other"]) == (0, approx(20, abs=0.5))
    assert job.scores.goodput == approx(0.94)


@pytest.mark.parametrize("books", [{"seconds": {"made up": 5}}, {"seconds": {"hang": -1}}, {"flop": "x"}])
def test_books_that_cannot_be_right_are_left(books):
    node = Node()
    totals = {"steps": 9, "seconds": 9, "phases": {"forward": 9}}
    node.connect(hello(attempt="a", totals=totals, books=books))
    assert node.status().jobs[0].time.wall_seconds == 9

"""The harness for real jobs: it runs them under a daemon, and notes all that the daemon says of them."""

import contextlib
import json
import math
import sys
import tempfile
import time
from pathlib import Path

from stepwatch.report.build import report_of
from tests.support.daemon import DaemonProcess
from tests.support.job_log import complaints
from tests.support.programs import ROOT, require_module
from tests.support.reports import status_of
from tests.support.torch_jobs import printed_facts, running_job
from tests.support.waiting import wait_for

QUICK_VERDICTS = "{window_seconds: 10, hang_after_seconds: 4}"
STOPS = ("stall", "hang", "rank_lost")


class Job:
    def __init__(self, name, process, folder):
        self.name, self.process, self.folder = name, process, folder
        self.findings = {}  # the evidence for each (cause, rank) that showed at any moment
        self.moments = []  # those that held, after each change
        self.ranks = []  # as in /api/v1/status
        self.scrape = self.exit_code = None  # once it is over

    def note(self, status):
        own = [each for each in status["findings"] if each["job"] == self.name]
        self.findings = {(each["cause"], each["rank"]): each["evidence"] for each in own} | self.findings
        held = {(each["cause"], each["rank"]) for each in own if each["active"]}
        if held != (self.moments[-1] if self.moments else set()):
            self.moments.append(held)
        self.ranks = next((job["ranks"] for job in status["jobs"] if job["name"] == self.name), [])

    def is_over(self, hang_seconds):
        """Whether the daemon has seen it end, or has seen it hang for long enough."""
        if self.process.poll() is not None:
            return all(rank["idle_seconds"] is None for rank in self.ranks)
        stalls = [rank["idle_seconds"] for rank in self.ranks if rank["state"] == "stalled"]
        return max(stalls, default=0) > hang_seconds

    @property
    def output(self):
        return (self.folder / f"{self.name}.log").read_text()

    @property
    def story(self):
        return "\n".join(map(str, [self.moments, self.findings, self.ranks, self.output]))

    @property
    def facts(self):
        return facts_by_rank(self.output)

    @property
    def report(self):
        return report_of(next((self.folder / f"{self.name}.runs").iterdir()))

    def value(self, name, **labels):
        return self.scrape.value(name, training_job=self.name, **labels)

    def by(self, label, name, **labels):
        return self.scrape.by(label, name, training_job=self.name, **labels)

    def collective_bytes(self, rank):
        return {op: size for op, size in self.by("op", "collective_bytes_total", rank=rank).items() if size}

    def phase_seconds(self, rank):
        return self.by("phase", "phase_seconds_total", rank=rank)

    def assert_ended_well(self):
        assert self.exit_code == 0, self.output
        assert complaints(self.output) == []
        assert {rank["state"] for rank in self.ranks} == {"finished"}

    def assert_counted(self, steps, tokens_a_step):
        for rank in range(len(self.ranks)):
            counted = [self.value(name, rank=rank) for name in ("steps_total", "tokens_total")]
            assert counted == [steps, steps * tokens_a_step]

    def assert_bytes_match_the_flight_recorder(self):
        for rank in range(len(self.ranks)):
            assert self.collective_bytes(rank) == self.facts[rank]["bytes"]


class Trial(contextlib.ExitStack):
    """Its jobs are ended when it is left."""

    def __init__(self, daemon):
        super().__init__()
        require_module("torch")
        self.daemon, self.jobs = daemon, {}

    def start(self, command, name="job", **env):
        env = {"PYTHONPATH": str(ROOT), "STEPWATCH_RUNS": str(self.daemon.folder / f"{name}.runs"), **env}
        process = self.enter_context(running_job(self.daemon, command, name, **env))
        self.jobs[name] = Job(name, process, self.daemon.folder)
        return self.jobs[name]

    def start_side_by_side(self, commands, **env):
        """Many small jobs for one import of PyTorch. Each name maps to a size and a command line."""
        launcher = [sys.executable, "-m", "tests.support.forked_ranks", self.daemon.folder]
        return self.start([*launcher, json.dumps(commands)], **env)

    def watch(self, timeout=240, hang_seconds=math.inf):
        """Until every job has ended, or has hung for that long."""

        def look():
            time.sleep(0.25)  # a finding stays for a quarter of the window, so none is missed
            status = status_of(self.daemon)
            for job in self.jobs.values():
                job.note(status)
            return all(job.is_over(hang_seconds) for job in self.jobs.values())

        wait_for(look, timeout, describe=self.story)
        for _ in range(6):  # the way that a job ended may raise a finding, a twentieth of the window later
            look()
        scrape = self.daemon.scrape()
        for job in self.jobs.values():
            assert job.ranks, job.output
            job.scrape, job.exit_code = scrape, job.process.poll()

    def findings(self, job, causes=STOPS):
        found = status_of(self.daemon)["findings"]
        return [each for each in found if each["job"] == job and each["cause"] in causes]

    def when_found(self, job, causes=STOPS, is_ready=bool):
        def found():
            return is_ready(findings := self.findings(job, causes)) and findings

        return wait_for(found, 120, describe=lambda: f"{self.findings(job, causes)}\n{self.story()}")

    def story(self):
        return "\n".join(job.story for job in self.jobs.values())


@contextlib.contextmanager
def trial_under(config):
    """With a daemon of its own, for a fixture that several tests share."""
    with tempfile.TemporaryDirectory(prefix="sw") as folder, contextlib.ExitStack() as stack:
        daemon = DaemonProcess(Path(folder), config)
        stack.callback(daemon.stop)
        yield stack.enter_context(Trial(daemon.start()))
        assert not any(status_of(daemon)["daemon"]["messages_rejected"].values()), daemon.log
        stack.close()
        assert "Traceback" not in daemon.log, daemon.log


def facts_by_rank(output):
    return {facts["rank"]: facts for facts in printed_facts(output)}

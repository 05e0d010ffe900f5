"""Runs scenarios of train.py side by side, under a daemon and recorded."""

import contextlib
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.daemon import DaemonProcess
from tests.support.programs import ROOT, require_module
from tests.support.reports import status_of
from tests.support.torch_jobs import running_job
from tests.support.waiting import wait_for

SCRIPT = Path(__file__).with_name("train.py")
STOPS = ("stall", "hang", "rank_lost")


def line_of(mark):
    (line,) = (
        n for n, text in enumerate(SCRIPT.read_text().splitlines(), 1) if text.endswith(f"# at: {mark}")
    )
    return line


def own_line(finding):
    """The innermost line of the script in its stack."""
    return [frame["line"] for frame in finding["stack"] if frame["file"] == str(SCRIPT)][-1]


@dataclass
class Trial:
    daemon: DaemonProcess

    def findings(self, job, causes=STOPS):
        return [
            each
            for each in status_of(self.daemon)["findings"]
            if each["job"] == job and each["cause"] in causes
        ]

    def when_found(self, job, causes=STOPS, is_ready=bool):
        def found():
            return is_ready(findings := self.findings(job, causes)) and findings

        return wait_for(found, 120, describe=lambda: f"{self.findings(job, causes)}\n{self.log}")

    @property
    def log(self):
        return (self.daemon.folder / "job.log").read_text()


@contextlib.contextmanager
def trial_of(
    sizes,
    *arguments,
    config="{stall_after_seconds: 6, show_error_messages: true}",
    environment=lambda folder: {},
    script=SCRIPT,
):
    require_module("torch")
    jobs = json.dumps({name: [size, str(script), name, *arguments] for name, size in sizes.items()})
    with tempfile.TemporaryDirectory(prefix="sw") as path:
        daemon = DaemonProcess(Path(path), config).start()
        command = [sys.executable, "-m", "tests.support.forked_ranks", path, jobs]
        try:
            with running_job(daemon, command, PYTHONPATH=str(ROOT), **environment(Path(path))):
                yield Trial(daemon)
                assert not any(status_of(daemon)["daemon"]["messages_rejected"].values()), daemon.log
        finally:
            daemon.stop()
        assert "Traceback" not in daemon.log, daemon.log
        assert "stepwatch:" not in Trial(daemon).log

"""The watcher's own process. It loads the engine only once it leads, and ends with its command."""

import contextlib
import json
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from stepwatch.launch.finish import SUMMARY_SECONDS
from stepwatch.launch.watching import PLAN_VARIABLE, Plan
from stepwatch.runs import format, notes
from stepwatch.runs.processes import state_of
from stepwatch.watcher import outbox
from stepwatch.watcher.lease import Lease
from stepwatch.wire.lines import encode

if TYPE_CHECKING:
    from stepwatch.watcher.leader import Leader

POLL_SECONDS = 1.0
POLLS_FOR_THE_FIRST_NODE = 3  # in which the others leave it the lead, as its log is the one that people read
BYE_SECONDS, NOTIFYING_SECONDS, LOG_SECONDS = 1.0, 8.0, 1.0
CLOCK_TICK_SECONDS = 0.02
_OUTLIVED = ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU", "TSTP")


class Watcher:
    def __init__(self, plan: Plan, command_file: Path, ending: int) -> None:
        self._plan, self._command_file, self._folder = plan, command_file, command_file.parent
        self._ending = ending
        self._log = outbox.log()
        self._notifiers = outbox.notifiers(plan, dict(os.environ), self._say)
        self._has_ended, self._is_ending = threading.Event(), False
        self._earlier: set[str] = set()  # ranks' files that were there before the command
        self._lease: Lease | None = None
        self._leader: Leader | None = None
        self._is_summary_due = False

    def run(self, is_running: Callable[[], bool]) -> None:
        """The work is in threads, as the disk may hang."""
        following = self._start(self._follow)
        waited = [self._ending] * (self._ending >= 0)
        while not select.select(waited, [], [], POLL_SECONDS if waited else 0.1)[0] and is_running():
            pass
        self._has_ended.set()
        deadline = time.monotonic() + SUMMARY_SECONDS
        self._start(self._look_at_end).join(2 * BYE_SECONDS)
        if self._is_summary_due or self._notifiers:
            if self._notifiers:
                following.join(SUMMARY_SECONDS / 3)
            self._start(lambda: self._conclude(not following.is_alive())).join(deadline - time.monotonic())
        deadline = time.monotonic() + NOTIFYING_SECONDS
        if not all([each.drain(deadline) for each in self._notifiers]):  # noqa: C419
            self._say("stepwatch: a notification was not delivered in time")
        self._log.drain(time.monotonic() + LOG_SECONDS)

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._say(
                    f"stepwatch: the watcher stopped after an internal error; the job goes on: {error!r}"
                )

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _say(self, text: str) -> None:
        self._log.put({"text": text})

    def _rank_files(self) -> set[str]:
        with contextlib.suppress(OSError):
            return {name for name in os.listdir(self._folder) if name.startswith(format.RANK_PREFIX)}
        return set()

    def _earlier_files(self) -> set[str]:
        """By the disk's clock, as a quick rank may have begun before this process."""
        with contextlib.suppress(OSError, ValueError):
            began = json.loads(self._own_record().partition(b"\n")[0])["started"] - CLOCK_TICK_SECONDS
            return {name for name in self._rank_files() if (self._folder / name).stat().st_mtime < began}
        return set()

    def _follow(self) -> None:
        self._earlier = self._earlier_files()
        self._lease = lease = Lease(self._command_file, self._plan.role)
        polls = 0  # since a rank has reported
        while self._plan.follows and not self._has_ended.wait(POLL_SECONDS / (1 + (not polls))):
            if not (polls := polls + bool(polls or self._rank_files() - self._earlier)):
                continue
            if (self._plan.summarises or polls > POLLS_FOR_THE_FIRST_NODE) and lease.keep():
                self._lead().poll()
            else:
                self._leader = None
            if self._plan.end_on and not self._is_ending:
                self._obey(notes.read(notes.path_of(self._folder, notes.END_ORDER)))

    def _lead(self) -> "Leader":
        from stepwatch.watcher.leader import Leader

        if self._leader is None:
            self._leader = Leader(self._plan, self._folder, self._earlier, self._log_finding, self._notify)
        return self._leader

    def _log_finding(self, text: str) -> None:
        """Not once the command is on its way out, as the summary comes last."""
        if self._plan.logs and not self._has_ended.is_set() and b'"type":"bye"' not in self._own_record():
            self._say(text)

    def _notify(self, message: outbox.Message) -> None:
        for each in self._notifiers:
            each.put(message)

    def _obey(self, order: dict[str, object]) -> None:
        commands, ended_for = order.get("commands"), order.get("ended_for")
        if not isinstance(commands, list) or self._command_file.name not in commands:
            return
        if not isinstance(ended_for, dict) or order.get("cause") not in self._plan.end_on:
            return
        line = encode({"type": "heartbeat", "uptime": format.uptime(), "ended_for": ended_for})
        with contextlib.suppress(OSError):
            format.append(str(self._command_file), line)
        if self._leader:  # or its ranks' peers would fail of their end, before they have had the order
            self._say(str(order["text"]))
            self._has_ended.wait(2 * POLL_SECONDS * (len(commands) > 1))
        self._is_ending = True
        with contextlib.suppress(OSError):
            os.write(self._ending, b"end")

    def _own_record(self) -> bytes:
        with contextlib.suppress(OSError):
            return self._command_file.read_bytes()
        return b""

    def _look_at_end(self) -> None:
        """A Python command has given the summary itself, unless it was killed."""
        if not self._plan.summarises or not self._rank_files() - self._earlier_files():
            return
        deadline = time.monotonic() + BYE_SECONDS
        while b'"type":"bye"' not in (record := self._own_record()) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._is_summary_due = b'"has_summary":true' not in record

    def _conclude(self, is_leader_at_rest: bool) -> None:
        from stepwatch.report.build import config_at, final_report
        from stepwatch.report.files import UnreadableRunError
        from stepwatch.views import messages
        from stepwatch.views.report import text

        lease = self._lease
        tells = bool(self._notifiers and lease and lease.keep())
        if not (tells or self._is_summary_due) or not self._command_file.exists():
            return
        try:
            report = final_report(self._folder, config_at(self._plan.config))
        except UnreadableRunError as error:
            self._say(f"stepwatch: no summary: {error}")
            return
        if self._is_summary_due:
            self._say(text.summary(report))
        if lease and tells and report.run.outcome == "running":
            lease.hand_over()
        elif tells:
            if is_leader_at_rest:
                self._lead().conclude()
            self._notify(messages.of_end(report))


def main() -> None:
    pid, process, command_file, ending = sys.argv[1:]
    for name in _OUTLIVED:  # a handler, as a notifying command would inherit one that is ignored or blocked
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    watcher = Watcher(Plan(*json.loads(os.environ.pop(PLAN_VARIABLE))), Path(command_file), int(ending))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start one for each of the job's cores
    watcher.run(lambda: state_of(int(pid), process) != "gone")
    os._exit(0)

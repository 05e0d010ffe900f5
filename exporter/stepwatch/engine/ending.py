"""How a process ended, and from that, how its run did and which rank caused it. Nothing else decides either.

`ending_of` judges one process by its own evidence, and `verdict_of` weighs a launch's endings together.
"""

import bisect
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from stepwatch.model.choices import squashed
from stepwatch.status.document import EndCause, Outcome
from stepwatch.wire.limits import ENDED_BY_POOL, ENDED_BY_RAY, GRACE_SECONDS, STANDSTILL_SECONDS
from stepwatch.wire.messages import Bye, Heartbeat

ENDING_SECONDS = 10.0  # that a rank may take to end, after the error that broke its wait
LAG_SECONDS = 5.0  # by which the news of an end may trail that of the ends which it led to
ECHO_SECONDS = 30.0  # in which a peer's connection error is put down to a termination
OWN_ERROR_LEAD_SECONDS = 1.0  # an error is raised some time before its process says so

_NO_DEVICE_MEMORY = re.compile("CUDA (error: )?out of memory")
_NO_SHARED_MEMORY = re.compile(
    "Bus error|unable to allocate shared memory|</torch_.*No space left|/dev/shm/.*No space"
)
_REQUEST = re.compile(r"Tried to allocate (\d{1,9}(?:\.\d{1,9})?) ([KMG])iB", re.ASCII)
_BACKEND = re.compile(r"Dist\w*Error|\bNCCL\b|\bgloo\b|pair closure", re.IGNORECASE)
_CONNECTION = re.compile(r"Connection\w*Error|BrokenPipe|by (remote )?peer", re.IGNORECASE)
_PEER_CLOSED = re.compile(
    r"^(Runtime|Dist\w*)Error .*"
    r"(by (remote )?peer|remote process exited|broken pipe|failed to recv|pair closure)",
    re.IGNORECASE | re.DOTALL,
)
_TIMED_OUT = re.compile(r"timed? ?out", re.IGNORECASE)
_WORST_FIRST: tuple[Outcome, ...] = ("terminated", "failed", "lost", "unknown", "completed")


@dataclass
class ExitEvidence:
    """What one process's messages tell of its end. Times are on any one clock."""

    rank: int | None = None  # None for a command
    host: str | None = None
    began_at: float = 0.0
    bye: Bye | None = None
    signal: str | None = None  # that it has been sent, and outlived
    is_ended_by_scheduler: bool = False
    stood_still: Heartbeat | None = None  # the last that did, unless it has moved on since
    stood_still_at: float = -math.inf
    moved_at: float = -math.inf

    def hear(self, heartbeat: Heartbeat, at: float) -> None:
        self.signal, still = heartbeat.signal, heartbeat.still_seconds or 0.0
        is_recent = at - self.stood_still_at < ENDING_SECONDS
        # After a timeout, a rank's exit handlers may stand still too. That must not hide the wait.
        if is_recent and self.was_waiting and not heartbeat.waiting:
            return
        if still > STANDSTILL_SECONDS:
            self.stood_still, self.stood_still_at, self.moved_at = heartbeat, at, at - still
        elif not (is_recent and self.stood_still):
            self.stood_still, self.moved_at = None, at - still

    def hear_step(self, at: float) -> None:
        self.stood_still, self.moved_at = None, at

    def hear_bye(self, bye: Bye) -> None:
        self.bye = self.bye.completed_by(bye) if self.bye else bye

    @property
    def was_waiting(self) -> bool:
        return bool(self.stood_still and self.stood_still.waiting)


@dataclass(frozen=True, eq=False)
class Ending:
    rank: int | None
    host: str | None
    outcome: Outcome
    bye: Bye  # empty if it vanished
    began_at: float
    moved_at: float
    at: float
    has_error: bool  # it told of an exception, an exit code or a crash
    may_be_echo: bool  # of a peer's end
    is_echo: bool  # beyond doubt: its peer closed the connection, or never came
    has_timed_out: bool  # in a wait for other ranks
    was_waiting: bool | None  # None unless it stood still
    fault: Literal["cuda", "bus", "memory"] | None
    request_bytes: float | None  # for which there was no memory
    interrupted: Bye | None  # the error that it was handling when SIGTERM came

    @property
    def is_fault(self) -> bool:
        return self.outcome in ("failed", "lost")


class Verdict(NamedTuple):
    outcome: Outcome
    cause: EndCause | None  # None if nothing went wrong
    endings: list[Ending]  # the ranks', in the order given, as they read beside each other


def ending_of(evidence: ExitEvidence, at: float, shows_text: bool = True) -> Ending:
    """An error's text may hold a secret, so without `shows_text` the ending tells only what kind it is."""
    bye = evidence.bye or Bye()
    text = bye.error_message or ""
    has_error = bool(bye.error or text or bye.exit_code or bye.crash)
    may_be_echo = _may_be_echo(bye, evidence.was_waiting)
    has_timed_out = may_be_echo and bool(evidence.stood_still and (bye.crash or _TIMED_OUT.search(text)))
    is_unexplained = evidence.bye is None or may_be_echo
    signal = bye.signal or (evidence.signal if is_unexplained else None)
    outcome: Outcome
    if signal == ENDED_BY_POOL:
        outcome = "completed"
    elif signal or evidence.is_ended_by_scheduler:
        outcome = "terminated"
    elif evidence.bye is None or (bye.crash and not has_timed_out):
        outcome = "lost"
    else:
        outcome = "failed" if has_error else "unknown" if bye.exit_unknown else "completed"
    request, shown = _REQUEST.search(text), structs.replace(bye, error_message=text if shows_text else None)
    interrupted = None
    if bye.signal == "SIGTERM" and bye.error and bye.stack:
        interrupted = None if may_be_echo else structs.replace(shown, signal=None)
        shown = structs.replace(shown, error=None, error_message=None, phase=None, stack=None)
    return Ending(
        rank=evidence.rank,
        host=evidence.host,
        outcome=outcome,
        bye=structs.replace(shown, signal=signal),
        interrupted=interrupted,
        began_at=evidence.began_at,
        moved_at=max(evidence.began_at, evidence.moved_at),
        at=at,
        has_error=has_error,
        may_be_echo=may_be_echo,
        is_echo=has_timed_out or (may_be_echo and bool(_PEER_CLOSED.search(f"{bye.error} {text}"))),
        has_timed_out=has_timed_out,
        was_waiting=evidence.was_waiting if evidence.stood_still else None,
        fault=_fault_in(bye, text),
        request_bytes=float(request[1]) * 1024 ** ("KMG".index(request[2]) + 1) if request else None,
    )


def verdict_of(ranks: Sequence[Ending], commands: Sequence[Ending] = (), stuck: int | None = None) -> Verdict:
    """For the ended ranks and commands of one launch. `stuck` is the rank that it stood still for, if any."""
    endings = _beside_each_other(ranks, commands)
    first = min((each for each in endings if each.is_fault), key=_blame_order, default=None)
    # Ray kills workers that did well, too, so its driver knows best.
    told = [each for each in endings if not (commands and each.bye.signal == ENDED_BY_RAY)]
    worst = first or min([*commands, *told], key=lambda each: _WORST_FIRST.index(each.outcome), default=None)
    if worst is None:
        return Verdict("lost", None, endings)
    if worst.outcome in ("completed", "unknown"):
        # A command's status is the last word on those that nobody saw.
        return Verdict("completed" if _all_completed(commands) else worst.outcome, None, endings)
    return Verdict(worst.outcome, _cause(worst, endings, stuck), endings)


def _all_completed(commands: Sequence[Ending]) -> bool:
    return bool(commands) and all(each.outcome == "completed" for each in commands)


def _beside_each_other(ranks: Sequence[Ending], commands: Sequence[Ending]) -> list[Ending]:
    """A rank that only followed a termination was terminated too, and one may have been dying already."""
    signalled = sorted(each.at for each in ranks if each.outcome == "terminated" and each.bye.signal)
    # No launcher answers a failure with SIGINT, or by ending itself with a signal.
    from_outside = [each.at for each in ranks if each.bye.signal == "SIGINT"][:1]
    from_outside += [each.at for each in commands if each.outcome == "terminated"]

    def follows_a_signal(each: Ending) -> bool:
        if not each.is_fault or (each.has_error and not each.may_be_echo):
            return False
        if not each.has_timed_out and any(-LAG_SECONDS <= each.at - at <= 0 for at in from_outside):
            return True
        before = bisect.bisect_left(signalled, each.at - (0 if each.has_error else LAG_SECONDS))
        if not before or (at := signalled[before - 1]) < each.began_at:
            return False
        return each.at - at <= (ECHO_SECONDS if each.has_error else GRACE_SECONDS)

    endings = [replace(each, outcome="terminated") if follows_a_signal(each) else each for each in ranks]
    faults = [each for each in endings if each.is_fault]
    if not faults or not all(each.is_echo for each in faults):
        return endings
    # The launcher ends a rank that is slow to die of its error, once that has made a peer fail.
    return [
        replace(each, outcome="failed", bye=each.interrupted) if each.interrupted else each
        for each in endings
    ]


def _blame_order(each: Ending) -> tuple[bool, bool, float]:
    """An echo comes last whenever it arrived, as its cause may take any time to die."""
    if each.was_waiting is False and each.has_error:  # it has been dying since it stood still
        return each.is_echo, each.may_be_echo, each.moved_at
    return each.is_echo, each.may_be_echo, each.at - OWN_ERROR_LEAD_SECONDS * each.has_error


def _cause(worst: Ending, endings: list[Ending], stuck: int | None) -> EndCause:
    bye = worst.bye
    told = EndCause(
        kind="signal",
        error=bye.error,
        error_message=bye.error_message,
        exit_code=bye.exit_code or None,
        signal=bye.signal or bye.crash,
    )
    is_own = worst.is_fault and worst.has_error and not worst.may_be_echo
    if stuck is None and worst.has_timed_out:
        stuck = next((each.rank for each in endings if each.was_waiting is False), None)
    # A rank that is slow to die holds up its peers. That stall is no cause.
    if stuck is not None and not (is_own and (worst.rank == stuck or not worst.was_waiting)):
        host = next((each.host for each in endings if each.rank == stuck), None)
        return structs.replace(told, kind="stuck", rank=stuck, host=host)
    if not worst.is_fault:
        return told
    if not worst.is_echo:
        kind: Literal["crash", "error", "vanished"] = (
            "crash" if bye.crash else "error" if worst.has_error else "vanished"
        )
        return structs.replace(told, kind=kind, rank=worst.rank, host=worst.host)
    done = (each for each in endings if each.outcome in ("completed", "unknown"))
    if (left := min(done, key=lambda each: each.at, default=None)) and left.at <= worst.at + LAG_SECONDS:
        return structs.replace(told, kind="left", rank=left.rank, host=left.host)
    return structs.replace(told, kind="peer")


def _may_be_echo(bye: Bye, was_waiting: bool) -> bool:
    if bye.error_message is None and bye.error == "RuntimeError":  # as gloo raises for a dead peer
        return True
    if bye.crash:  # NCCL's watchdog aborts
        return bye.crash == "SIGABRT" and was_waiting
    first_line = (bye.error_message or "").partition("\n")[0]
    if "cuda error" in first_line.lower():  # its own, even when NCCL is the first to meet it
        return False
    said = f"{bye.error} {first_line}"
    # In `data`, the other end was a loader's worker, or storage.
    return bool(_BACKEND.search(said) or (bye.phase != "data" and _CONNECTION.search(said)))


def _fault_in(bye: Bye, text: str) -> Literal["cuda", "bus", "memory"] | None:
    if "outofmemory" in squashed(bye.error or "") or _NO_DEVICE_MEMORY.match(text):
        return "memory"
    if text.startswith("CUDA error"):
        return "cuda"
    return "bus" if "SIGBUS" in (bye.crash, bye.worker_crash) or _NO_SHARED_MEMORY.search(text) else None

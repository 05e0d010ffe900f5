"""Runs the command once for each rank that differs, and collects what they measured."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from stepwatch import standin
from stepwatch.model.memory.planner import CONTEXT_BYTES, NCCL_ALLOWANCE_BYTES
from stepwatch.planning.outcome import Outcome
from stepwatch.planning.target import Target
from stepwatch.rehearsal import guards
from stepwatch.rehearsal.environment import quiet_variables, rehearsal_environment
from stepwatch.rehearsal.inside.folder import Folder
from stepwatch.rehearsal.inside.start import STACK_SIGNAL
from stepwatch.rehearsal.small_files import SmallFiles
from stepwatch.standin.build import private_cache

MOST_RANKS = 64
COUNTING_SECONDS = 20
LOG_TAIL_BYTES, LOG_TAIL_LINES = 64 * 1024, 40
_SANDBOX_GRACE_SECONDS = 30  # past the time limit, which the supervisor inside keeps
_ENDED = os.WEXITED | os.WNOHANG | os.WNOWAIT
_UNGUARDED = "unguarded: what the script writes, deletes or sends is real, and its weights are garbage"
# What the guard may be behind, by the words in the script's output.
_HINTS = {
    os.strerror(errno.ENOSPC): "What a script writes, and each file that it opens to change, is copied "
    "under TMPDIR. Set that to a larger local disk, or open big files read-only",
    os.strerror(errno.EROFS): "A file system that the kernel cannot overlay is read-only in a rehearsal",
    os.strerror(errno.ENETUNREACH): "A rehearsal has no network without --allow-network",
    "failure in name resolution": "A rehearsal has no network without --allow-network",
}


class RehearsalError(Exception):
    """Why there is no answer. `log` is the end of the script's output."""

    def __init__(self, why: str, log: str = "") -> None:
        super().__init__(why)
        self.log = log


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    target: Target
    world_size: int | None = None
    steps: int = 3
    time_limit_seconds: float = 900.0
    allow_network: bool = False
    is_guarded: bool = True


class _NeedsLibrary(Exception):
    """The command has shown which environment it trains in."""


class _NeedsModel(Exception):
    """The command has named a model of the hub, and its revision, whose small files are not cached."""


def rehearse(request: Request, show: Callable[[str], None] = lambda _: None) -> list[Outcome]:
    """By rank. `show` is told what is going on. Raises RehearsalError."""
    deadline = time.monotonic() + request.time_limit_seconds
    small_files = SmallFiles(request.allow_network)
    try:
        if notice := _first_use_notice() if request.is_guarded else _UNGUARDED:
            show(notice)
        show("preparing the stand-in GPU")
        try:
            library: Path | None = standin.build_library() if _trains_here(request.command) else None
        except standin.MissingHeaders:
            library = None
        while True:
            try:
                return _run(request, library, small_files, deadline, show)
            except _NeedsLibrary as need:
                show("preparing the stand-in GPU for the command's PyTorch")
                library = standin.build_library(need.args[0])
            except _NeedsModel as need:
                show(f"fetching the config and tokenizer of {need.args[0]}, to start again with them")
                small_files.fetch(*need.args)
            if time.monotonic() > deadline:
                raise RehearsalError("the time ran out before the script could start; raise --time-limit")
    except standin.BuildError as error:
        raise RehearsalError(str(error)) from None
    except RehearsalError as error:
        raise RehearsalError("; ".join([str(error), *small_files.failures]), error.log) from None


def _first_use_notice() -> str:
    """Empty from the second time on. Raises BuildError."""
    if (told := private_cache() / "told-of-guards").exists():
        return ""
    told.touch()
    return (
        "A rehearsal runs your script with garbage weights. What it writes or deletes happens in a copy that "
        "is thrown away, it has no network, and hubs and trackers are switched off. That does not cover "
        "what it sends with --allow-network."
    )


def _trains_here(command: Sequence[str]) -> bool:
    """Whether the program is this environment's. Any other is first run up to its import of PyTorch."""
    program = shutil.which(command[0])
    return program is not None and Path(program).parent == Path(sys.executable).parent


def _run(
    request: Request,
    library: Path | None,
    small_files: SmallFiles,
    deadline: float,
    show: Callable[[str], None],
) -> list[Outcome]:
    try:
        return guards.run_in_sandbox(
            partial(_play, request, library, small_files.settings(), deadline, show),
            is_guarded=request.is_guarded,
            allow_network=request.allow_network,
            needed=_paths_named([*request.command, *os.environ.values(), *sys.path, __file__, str(library)]),
            seconds=max(0, deadline - time.monotonic()) + _SANDBOX_GRACE_SECONDS,
        )
    except guards.CannotGuard as error:
        raise RehearsalError(
            f"the script cannot be kept from your files and the network, as {error}. Or pass --unguarded, "
            "and what the script writes, deletes or sends is real"
        ) from None
    except guards.SandboxLost as error:
        raise RehearsalError(str(error)) from None
    except RehearsalError as error:
        hint = next((hint for words, hint in _HINTS.items() if words in error.log), None)
        if hint and request.is_guarded and not (request.allow_network and "--allow-network" in hint):
            raise RehearsalError(f"{error}. {hint}", error.log) from None
        raise


def _paths_named(texts: Sequence[str]) -> list[Path]:
    return [Path(path) for text in texts for path in re.findall(r"(?<![^\s=:,])/(?!/)[^\s:,]+", text)]


def _play(
    request: Request,
    library: Path | None,
    hub: object,
    deadline: float,
    show: Callable[[str], None],
    path: Path,
) -> list[Outcome]:
    """In the sandbox, which ends whatever is left running."""
    folder = Folder(path)
    folder.tell(
        "settings",
        {
            "steps": request.steps,
            "context_bytes": CONTEXT_BYTES,
            "nccl_bytes": NCCL_ALLOWANCE_BYTES,
            "hub": hub,
        },
    )
    quiet = quiet_variables(path, request.allow_network)
    ranks: dict[int, _PlayedRank] = {}
    while True:
        for number in sorted(({0} | folder.wanted_ranks()) - ranks.keys()):
            if len(ranks) >= MOST_RANKS:
                raise RehearsalError(f"more than {MOST_RANKS} ranks of this job differ")
            environment = rehearsal_environment(
                folder, number, library, request.target, request.world_size, quiet
            )
            ranks[number] = _PlayedRank(request.command, environment, folder, number)
        waiting = [rank for rank in ranks.values() if not rank.has_answered()]
        if not waiting and folder.wanted_ranks() <= ranks.keys():
            return [rank.outcome for _, rank in sorted(ranks.items()) if rank.outcome]
        if waiting:
            show(f"rank {waiting[0].number} is {waiting[0].doing}")
            if time.monotonic() > deadline:
                raise waiting[0].timed_out(request.time_limit_seconds)
        _reap_orphans({rank.pid for rank in waiting})
        time.sleep(0.05)


def _reap_orphans(ranks: set[int]) -> None:
    """They are this process's children, as it is process 1."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, _ENDED)) and ended.si_pid not in ranks:
            os.waitpid(ended.si_pid, 0)


class _PlayedRank:
    def __init__(
        self, command: Sequence[str], environment: dict[str, str], folder: Folder, number: int
    ) -> None:
        self.number, self._folder, self._log = number, folder, folder.path / f"log-{number}"
        self.outcome: Outcome | None = None
        self._measured_at: float | None = None
        try:
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise RehearsalError(f"cannot run {command[0]!r}: {error.strerror}") from None
        self.pid = self._process.pid

    @property
    def doing(self) -> str:
        return str(self._folder.told(f"progress-{self.number}") or "starting")

    def has_answered(self) -> bool:
        if self.outcome:
            return True
        # It is not reaped yet, so that its id stays its own until its group is killed.
        ended = os.waitid(os.P_PID, self.pid, _ENDED)
        told = self._folder.told(f"outcome-{self.number}")
        if measured := self._folder.told(f"measured-{self.number}"):  # the rest is only a count of FLOP
            self._measured_at = self._measured_at or time.monotonic()
            if told or ended or time.monotonic() > self._measured_at + COUNTING_SECONDS:
                self._answer(told if told and "error" not in told else measured)
            return self.outcome is not None
        if told and "needs_library" in told:
            raise _NeedsLibrary(told["needs_library"])
        if told and "needs_model" in told:
            raise _NeedsModel(*told["needs_model"])
        if told and "error" in told:
            raise RehearsalError(told["error"])
        if (told or ended) and (lacking := self._folder.path / "lacking").exists():
            names = ", ".join(dict.fromkeys(lacking.read_text().splitlines()))
            raise RehearsalError(f"the stand-in GPU lacks {names}, which the script needs", self._tail())
        if told:
            self._answer(told)
        elif ended:
            raise RehearsalError(self._why_it_ended(ended), self._tail())
        return self.outcome is not None

    def _answer(self, told: object) -> None:
        self.outcome = msgspec.convert(told, Outcome)
        self.kill()

    def _why_it_ended(self, ended: os.waitid_result) -> str:
        if ended.si_code != os.CLD_EXITED:
            return (
                f"rank {self.number} was killed by {signal.Signals(ended.si_status).name} while {self.doing}"
            )
        if ended.si_status:
            return f"rank {self.number} ended with exit code {ended.si_status} while {self.doing}"
        return "the command ended before it had made an optimizer step on a GPU with PyTorch"

    def timed_out(self, seconds: float) -> RehearsalError:
        size = self._log.stat().st_size
        os.killpg(self.pid, STACK_SIGNAL)
        for _ in range(20):
            time.sleep(0.05)
            if self._log.stat().st_size > size:
                break
        why = f"rank {self.number} was still {self.doing} after {seconds:g} s"
        return RehearsalError(f"{why}. If it is only slow, raise --time-limit", self._tail())

    def kill(self) -> None:
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def _tail(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - LOG_TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-LOG_TAIL_LINES:])

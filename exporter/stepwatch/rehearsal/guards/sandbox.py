"""Runs a function where nothing that it does or starts outlives it.

The caller forks a keeper, which forks a worker. The worker is process 1 of new namespaces, and runs the
function. The keeper stays outside, in a session of its own, so it can clear up after a caller that is killed.
"""

import contextlib
import os
import shutil
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import TypeVar

from stepwatch.rehearsal.guards import linux, seccomp
from stepwatch.rehearsal.guards.copy_up import CopyUp
from stepwatch.rehearsal.guards.view import View

Result = TypeVar("Result")

_NAMESPACES = (
    "Allow user namespaces: set the sysctls user.max_user_namespaces above 0 and, on Ubuntu, "
    "kernel.apparmor_restrict_unprivileged_userns to 0. A container needs `--cap-add SYS_ADMIN "
    "--security-opt apparmor=unconfined`"
)
_MOUNTS = f"That needs overlayfs, and for a user who is not root, Linux 5.11. {_NAMESPACES}"


class CannotGuard(Exception):
    """What the kernel refused, and the remedy."""


class SandboxLost(Exception):
    """It gave no result."""


def run_in_sandbox(
    function: Callable[[Path], Result],
    *,
    is_guarded: bool,
    allow_network: bool,
    needed: Sequence[Path],
    seconds: float,
) -> Result:
    """The function is given an empty folder. What it returns or raises must pickle.

    The `needed` paths are kept in view even if they are mounted on demand, or in folders that cannot be
    listed. Raises CannotGuard before the function has run, or SandboxLost.
    """
    with tempfile.TemporaryDirectory(prefix="stepwatch-rehearsal-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        ours, theirs = Pipe()

        def work(is_root: bool) -> None:
            linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            if is_guarded:
                _confine(scratch, is_root, allow_network, needed)
            theirs.send((function(scratch), None))

        def keep() -> None:
            ours.close()
            os.setsid()
            linux.prctl(linux.SET_CHILD_SUBREAPER, 1)
            try:
                is_root = is_guarded and _prepare_namespaces(needed)
                alive, held = os.pipe()
                _fork(lambda: work(is_root), theirs)
                os.close(held)
                wait([theirs, alive])  # until the caller or the worker has gone
            finally:
                _kill_descendants()
                shutil.rmtree(scratch, ignore_errors=True)

        keeper = _fork(keep, theirs)
        theirs.close()
        try:
            if not ours.poll(seconds):
                raise SandboxLost("it ran out of time while it waited for a file system")
            result, error = ours.recv()
        except EOFError:
            raise SandboxLost("the process that supervised it was killed") from None
        finally:
            ours.close()
            os.waitpid(keeper, 0)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _fork(function: Callable[[], None], errors: Connection) -> int:
    if child := os.fork():
        return child
    try:
        function()
    except Exception as error:
        if not type(error).__module__.startswith("stepwatch"):  # a fault of ours, whose place would be lost
            error = SandboxLost(traceback.format_exc())
        errors.send((None, error))
    finally:
        os._exit(0)


@contextlib.contextmanager
def _or_refuse(doing: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = ": ".join(map(str, filter(None, [error.filename, error.strerror])))
        raise CannotGuard(f"the kernel would not {doing} ({cause}). {remedy}") from None


def _prepare_namespaces(needed: Sequence[Path]) -> bool:
    """For the next child. Returns whether it is the machine's root, whose overlays can do more."""
    for path in needed:
        os.path.exists(f"{path}/.")  # an automounter serves only the namespace that we are about to leave
    with _or_refuse("make namespaces", _NAMESPACES):
        if os.geteuid() == 0:
            with contextlib.suppress(PermissionError):
                linux.call("unshare", linux.NEW_PIDS)
                users = Path("/proc/self/uid_map")
                return not users.exists() or users.read_text().split() == ["0", "0", str(2**32 - 1)]
        linux.enter_user_namespace()
        linux.call("unshare", linux.NEW_PIDS)
    return False


def _confine(scratch: Path, is_root: bool, allow_network: bool, needed: Sequence[Path]) -> None:
    with _or_refuse("make namespaces", _NAMESPACES):
        linux.call("unshare", linux.NEW_MOUNTS | linux.NEW_IPC | (0 if allow_network else linux.NEW_NETWORK))
        if not allow_network:
            linux.raise_loopback()
    with _or_refuse("mount a copy of the files", _MOUNTS):
        here = Path.cwd()
        view = View(scratch, is_root, [here, scratch, *needed])
        view.enter()
        os.chdir(here)
        linux.withhold_privileges()
    if not is_root:
        # The guard holds without this. Only the calls that an overlay cannot do alone would fail.
        with contextlib.suppress(OSError):
            seccomp.intercept_file_calls(CopyUp(view).before)


def _kill_descendants() -> None:
    """Each orphan becomes this process's child. With process 1, its whole namespace ends."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for status in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if int((status / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(status.name), signal.SIGKILL)
            os.wait()

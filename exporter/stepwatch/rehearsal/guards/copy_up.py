"""Does what an ordinary user's overlay cannot, just before the script needs it.

Such an overlay copies nothing whose owner or group is not the user's own (EOVERFLOW), and renames no folder
that was there before (EXDEV). The view also has mounts where the user has none (EXDEV, EBUSY, EROFS).
All this works inside the view, so a mistake here cannot reach a real file.
"""

import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path

from stepwatch.rehearsal.guards import linux
from stepwatch.rehearsal.guards.seccomp import Call
from stepwatch.rehearsal.guards.view import View, mode_of, resists_copy_up

_NO_REPLACE = 1
_PER_PROCESS = ("/proc/", "/dev/fd/", "/dev/std")  # which would name this process's files


class CopyUp:
    def __init__(self, view: View) -> None:
        self._view, self._stand_ins = view, view.stand_ins
        self._nobody = int(Path("/proc/sys/kernel/overflowuid").read_text())
        self._no_group = int(Path("/proc/sys/kernel/overflowgid").read_text())

    def before(self, call: Call) -> int | None:
        """Returns 0 or an error's number if the call's work is done."""
        if any(path.startswith(_PER_PROCESS) for path in call.paths):
            return None
        paths = [_resolve(path, call.action in ("open", "write")) for path in call.paths]
        for path in paths:
            self._view.prepare(path)
        path = paths[0]
        if call.action in ("write", "link") or (call.action == "open" and call.flags & os.O_ACCMODE):
            if self._cannot_be_copied(path) and self._may_change(path):
                self._replace_by_copy(path, keeps_data=not call.flags & os.O_TRUNC)
        elif call.action == "remove":
            return self._unmount(path)
        elif call.action == "rename" and _is_plain_rename(path, paths[1], call.flags):
            try:
                return self._unmount(paths[1]) or self._move(path, paths[1])
            except OSError as error:
                return error.errno
        return None

    def _cannot_be_copied(self, path: Path) -> bool:
        status = path.lstat()
        if not path.is_file():
            return False
        seems_foreign = status.st_uid == self._nobody or status.st_gid == self._no_group
        return path in self._stand_ins or (seems_foreign and resists_copy_up(path))

    def _may_change(self, path: Path) -> bool:
        status = path.stat()
        is_own = status.st_uid == os.geteuid()
        return is_own or os.access(path, os.W_OK) or (path in self._stand_ins and bool(status.st_mode & 0o22))

    def _replace_by_copy(self, path: Path, keeps_data: bool) -> None:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            copy = Path(folder, "copy")
            shutil.copyfile(path, copy) if keeps_data else copy.touch()
            _copy_status(path, copy)
            self._unmount(path)
            copy.replace(path)

    def _unmount(self, path: Path) -> int | None:
        """What a stand-in covers is empty, and can be removed or replaced. Returns an error's number."""
        if path in self._stand_ins:
            if path.is_dir() and os.listdir(path):
                return errno.ENOTEMPTY
            linux.unmount(path)
            self._stand_ins.remove(path)
        return None

    def _move(self, source: Path, target: Path) -> int:
        try:
            source.rename(target)
            return 0
        except OSError as error:
            is_ours = source in self._stand_ins or not os.path.ismount(source)
            if not is_ours or error.errno not in (errno.EXDEV, errno.EOVERFLOW, errno.EBUSY):
                raise
        if os.path.lexists(target):
            target.rmdir() if _is_folder(target) else target.unlink()
        if _is_folder(source):
            self._view.prepare(source)
            status = source.stat()
            target.mkdir()
            for name in os.listdir(source):
                self._move(source / name, target / name)
            target.chmod(status.st_mode)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        elif source.is_symlink():
            target.symlink_to(source.readlink())
        else:
            shutil.copyfile(source, target)
            _copy_status(source, target)
        self._unmount(source)
        source.rmdir() if _is_folder(source) else source.unlink()
        return 0


def _resolve(path: str, follows_last: bool) -> Path:
    folder, name = os.path.split(path.rstrip("/") or "/")
    if follows_last or name in (".", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(folder), name)


def _is_plain_rename(source: Path, target: Path, flags: int) -> bool:
    """The kernel has the right answer to any other."""
    if os.path.lexists(target) and (flags or _is_folder(source) != _is_folder(target)):
        return False
    is_allowed = os.access(source.parent, os.W_OK) and os.access(target.parent, os.W_OK)
    return is_allowed and flags in (0, _NO_REPLACE) and not target.is_relative_to(source)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(mode_of(path))


def _copy_status(source: Path, copy: Path) -> None:
    """Without ACLs, which may name users who are not known here."""
    status = source.stat()
    copy.chmod(status.st_mode)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

"""Mounts a copy-on-write view of every file system, and makes it the root.

An overlay shows one file system, so each mount gets its own. In a user namespace, the kernel refuses an
overlay of a folder that has a mount below it. Such a folder is rebuilt, with a mount for each of its entries.
A socket or a pipe that is seen through an overlay leads nowhere, which keeps the script from local servers.
"""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from stepwatch.rehearsal.guards import linux

MOST_COPIED_BYTES = 16 << 20  # of a file that is itself a mount
_ROOT, _PROC, _SYS, _DEV, _SHM = map(Path, ("/", "/proc", "/sys", "/dev", "/dev/shm"))
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
_KERNEL_SETTINGS = (
    "sys",
    "sysrq-trigger",
    "irq",
    "bus",
    "fs",
    "acpi",
    "scsi",
    "driver",
)  # in /proc, and root's to write
_USER_DIRECTORIES = ("/var/lib/sss/pipes/nss", "/run/nscd/socket", "/run/nslcd/socket")


def mode_of(path: Path) -> int:
    """0 where nothing is."""
    try:
        return path.lstat().st_mode
    except OSError:
        return 0


def resists_copy_up(path: Path) -> bool:
    """Asks for a change that changes nothing. In a user namespace, another owner or group is refused."""
    try:
        os.chown(path, -1, -1, follow_symlinks=False)
    except OSError as error:
        return error.errno == errno.EOVERFLOW
    return False


def _imitate_folder(real: Path, made: Path | str) -> None:
    """Where the owner cannot be kept, the user becomes it, with the access that they had."""
    status = real.stat()
    mode = stat.S_IMODE(status.st_mode)
    with contextlib.suppress(OSError):
        os.chown(made, status.st_uid, status.st_gid)
    if os.geteuid():
        mode = mode & ~0o700 | sum(bit << 6 for bit in (os.R_OK, os.W_OK, os.X_OK) if os.access(real, bit))
    os.chmod(made, mode)
    os.utime(made, ns=(status.st_atime_ns, status.st_mtime_ns))


class View:
    """Its changes are kept in `scratch`, which it shows as an empty folder."""

    def __init__(self, scratch: Path, is_root: bool, needed: Sequence[Path]) -> None:
        self._uppers: dict[Path, str] = {}  # by overlay: a way to its changes, for this process alone
        self.stand_ins: set[Path] = set()  # mounts where the user has a plain file or folder
        self._prepared = {_ROOT}
        self._scratch, self._is_root = scratch, is_root
        self._needed = {Path(form(path)) for path in needed for form in (os.path.normpath, os.path.realpath)}
        self._mounts = linux.mount_points()
        self._above_mounts = {parent for point in self._mounts for parent in point.parents}
        self._layers, self._root = scratch / "layers", scratch / "layers/root"
        self._options = "redirect_dir=on,metacopy=on" if is_root else "userxattr"

    def enter(self) -> None:
        linux.mount("", _ROOT, flags=linux.RECURSIVE | linux.PRIVATE)
        self._choose_storage()
        self._root.mkdir()
        linux.mount(self._root, self._root, flags=linux.BIND)
        self._show(_ROOT)
        self._show_kernel()
        self._show_devices()
        sockets = [Path(path).resolve() for path in _USER_DIRECTORIES if os.path.exists(path)]
        for path in () if self._is_root else (*self._needed, *sockets):  # in use before any call is seen
            with contextlib.suppress(OSError):
                self.prepare(Path(os.path.realpath(path)))
        for socket in sockets:  # how clusters look up their users' names
            with contextlib.suppress(OSError):
                linux.mount(socket, self._inside(socket), flags=linux.BIND)
        linux.mount(tempfile.mkdtemp(dir=self._layers), self._inside(self._scratch), flags=linux.BIND)
        linux.change_root(self._root)
        self._root = _ROOT

    def prepare(self, path: Path) -> None:
        """Puts the folders down to a resolved path in the upper layer, where the kernel cannot.

        Even a read needs this, as the overlay never looks again for a folder that is in use.
        """
        if path in self._prepared:
            return
        self.prepare(path.parent)
        if not stat.S_ISDIR(mode_of(inside := self._inside(path))):
            return
        if resists_copy_up(inside):
            overlay = next(parent for parent in path.parents if parent in self._uppers)
            upper = Path(self._uppers[overlay], path.relative_to(overlay))
            above = upper.parent.stat()
            upper.mkdir()
            _imitate_folder(inside, upper)
            os.utime(upper.parent, ns=(above.st_atime_ns, above.st_mtime_ns))
            mounted = self._inside(overlay)  # and a remount makes it forget the names that it has looked up
            linux.mount("", mounted, flags=linux.REMOUNT | linux.restrictions(mounted))
        self._prepared.add(path)

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to(_ROOT)

    def _choose_storage(self) -> None:
        """The disk if it can hold an overlay's changes, which NFS or another overlay cannot. Else memory."""
        os.chown(self._scratch, -1, os.getegid())  # it may have inherited a group that has no name here
        trial = self._scratch / "trial"
        for folder in (trial, self._layers):
            folder.mkdir()
        self._layers_handle = os.open(self._layers, os.O_PATH)
        plain = self._options
        for is_in_memory in (False, True):
            if is_in_memory:
                linux.mount("tmpfs", self._layers, "tmpfs")
                self._layers_handle = os.open(self._layers, os.O_PATH)
            for self._options in (f"{plain},volatile", plain):  # which spares every sync, since Linux 5.10
                try:
                    self._overlay(trial, trial)
                except OSError as error:
                    refusal = error
                else:
                    linux.unmount(trial)
                    return
        raise refusal

    def _overlay(self, real: Path, target: Path, storage: str = ".") -> str:
        """Layers are named by descriptors, as a comma or a colon in a path would end it."""
        name = Path(tempfile.mkdtemp(dir=self._layers / storage)).name
        layer = f"/proc/self/fd/{self._layers_handle}/{storage}/{name}"
        os.mkdir(f"{layer}/work")
        os.mkdir(upper := f"{layer}/upper")
        _imitate_folder(real, upper)
        lower = os.open(real, os.O_PATH)
        try:
            options = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={layer}/work,{self._options}"
            linux.mount("overlay", target, "overlay", linux.restrictions(real) | linux.NO_DEVICES, options)
        finally:
            os.close(lower)
        return upper

    def _show(self, path: Path, storage: str = ".") -> None:
        if path in (_PROC, _SYS, _DEV, self._scratch):
            return
        if not os.path.isdir(path):
            self._show_file(path)
        elif self._mounts.get(path) == "autofs" or (path in self._above_mounts and not self._is_root):
            self._rebuild(path)
        elif not os.access(path, os.X_OK):
            self._inside(path).chmod(0)
        else:
            try:
                self._uppers[path] = self._overlay(path, self._inside(path), storage)
            except OSError:  # a kind that overlays refuse, such as FAT
                self._show_read_only(path)
            if path not in self._mounts:
                self.stand_ins.add(path)
            below = {point for point in self._mounts if path in self._above_mounts and path in point.parents}
            for point in below:
                if below.isdisjoint(point.parents) and os.path.exists(self._inside(point)):
                    self._show(point)

    def _show_file(self, path: Path) -> None:
        """Sockets, pipes and devices are left out."""
        if not os.path.isfile(path):
            return
        if self._is_root and os.access(path, os.W_OK) and path.stat().st_size <= MOST_COPIED_BYTES:
            copy = shutil.copy2(path, tempfile.mkdtemp(dir=self._layers))
            linux.mount(copy, self._inside(path), flags=linux.BIND)
            return
        self._show_read_only(path)
        if os.access(path, os.W_OK) or os.access(path.parent, os.W_OK):
            self.stand_ins.add(path)

    def _show_read_only(self, path: Path) -> None:
        try:
            linux.mount(path, self._inside(path), flags=linux.BIND)
        except OSError:  # it has gone or is broken, so it stays empty
            return
        linux.make_read_only(self._inside(path))

    def _rebuild(self, folder: Path) -> None:
        if self._is_root:
            linux.mount("tmpfs", self._inside(folder), "tmpfs")
        known = (*self._mounts, *self._needed)
        names = {path.relative_to(folder).parts[0] for path in known if folder in path.parents}
        if self._mounts.get(folder) != "autofs":  # whose entries would each ask for a mount
            with contextlib.suppress(OSError):
                names.update(os.listdir(folder))
        for path in (folder / name for name in names):
            if stat.S_ISLNK(mode := mode_of(path)):
                self._inside(path).symlink_to(path.readlink())
            elif mode:
                self._inside(path).mkdir() if stat.S_ISDIR(mode) else self._inside(path).touch()
                self._show(path)
        _imitate_folder(folder, self._inside(folder))

    def _show_kernel(self) -> None:
        """A new /proc has only the rehearsal's processes, so no /proc/PID/root leads out."""
        proc = self._inside(_PROC)
        linux.mount("proc", proc, "proc", linux.NO_SUID | linux.NO_DEVICES | linux.NO_EXEC)
        for path in (proc / name for name in _KERNEL_SETTINGS):
            if path.exists():
                linux.mount(path, path, flags=linux.BIND)
                linux.make_read_only(path)
        linux.mount(_SYS, self._inside(_SYS), flags=linux.BIND | linux.RECURSIVE)
        for point in self._mounts:
            if point.is_relative_to(_SYS) and os.path.exists(point):
                linux.make_read_only(self._inside(point))

    def _show_devices(self) -> None:
        """No disk, no GPU and nobody's terminal."""
        dev = self._inside(_DEV)
        linux.mount("tmpfs", dev, "tmpfs", options="mode=755")
        for name in _DEVICES:
            if (_DEV / name).exists():
                (dev / name).touch()
                linux.mount(_DEV / name, dev / name, flags=linux.BIND)
                linux.make_read_only(dev / name)  # which leaves it writable, but not its mode
        for name, target in _DEVICE_LINKS.items():
            (dev / name).symlink_to(target)
        for folder in (dev / "pts", dev / "shm", self._layers / "memory"):
            folder.mkdir()
        linux.mount("devpts", dev / "pts", "devpts", options="newinstance,ptmxmode=666")
        linux.mount("tmpfs", self._layers / "memory", "tmpfs")
        self._show(_SHM, "memory")

"""Has the kernel refuse the writes that the preloaded library does not see, such as a static program's."""

import ctypes
import os
import struct
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's calls, on every processor
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_REMOVE_MAKE_AND_MOVE, _TRUNCATE = 0x3FF2, 0x4000
_libc = ctypes.CDLL(None)


def forbid_writes_outside(folder: Path) -> None:
    """For this process and all that it starts. It does nothing before Linux 5.19, or with Landlock off."""
    version = _libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)
    if version < 2:  # the first refuses every move between folders
        return
    access = _WRITE_REMOVE_MAKE_AND_MOVE | _TRUNCATE * (version >= 3)
    ruleset = _libc.syscall(_CREATE_RULESET, struct.pack("Q", access), ctypes.c_size_t(8), 0)
    for path in (folder, "/dev", "/proc"):
        opened = os.open(path, os.O_PATH)
        _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, opened), 0)
        os.close(opened)
    _libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)

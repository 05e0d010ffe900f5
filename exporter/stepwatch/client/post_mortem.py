"""Says goodbye for a process that crashed or was killed. Its witness runs this, with the dump as input."""

from __future__ import annotations

import contextlib
import signal
import sys

from stepwatch.client.cgroup import oom_kills
from stepwatch.client.crashes import MAX_DUMP_BYTES, crash_in
from stepwatch.client.stacks import stack_to_wire
from stepwatch.runs import format
from stepwatch.wire.lines import encode


def main(history: str, first_line: str, oom_file: str, earlier_kills: str) -> None:
    died_at = format.uptime()
    crash = crash_in(f"{first_line}\n{sys.stdin.buffer.read(MAX_DUMP_BYTES).decode(errors='replace')}")
    now = oom_kills(oom_file)
    kills = now - int(earlier_kills) if now is not None and earlier_kills.isdigit() else 0
    if crash is None and kills <= 0:
        return  # nothing tells a SIGKILL from os._exit
    name = crash.signal if crash else "SIGKILL"
    bye = {
        "type": "bye",
        "uptime": died_at,
        "crash": name,
        "exit_code": 128 + signal.Signals[name],  # from which an older daemon knows that it failed
        "stack": stack_to_wire(crash.stack) if crash else None,
        "oom_kills": None if crash else kills,
    }
    line = b"\n" + encode(bye)
    with contextlib.suppress(OSError):
        format.append(history, line)
    sys.stdout.buffer.write(line)

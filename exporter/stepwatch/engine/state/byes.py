"""What kind of failure a rank's goodbye tells of."""

import re

from stepwatch.model.choices import squashed
from stepwatch.wire.messages import Bye

_NO_DEVICE_MEMORY = re.compile("CUDA (error: )?out of memory")
_REQUEST = re.compile(r"Tried to allocate (\d{1,9}(?:\.\d{1,9})?) ([KMG])iB", re.ASCII)
_BACKEND = re.compile(r"Dist\w*Error|\bNCCL\b|\bgloo\b", re.IGNORECASE)
_PEER_FAILED = re.compile(
    rf"{_BACKEND.pattern}|Connection\w*Error|BrokenPipe|by (remote )?peer", re.IGNORECASE
)
_TIMED_OUT = re.compile(r"timed? ?out", re.IGNORECASE)


def may_echo_a_peer(bye: Bye, was_waiting: bool) -> bool:
    error, message = bye.error, bye.error_message
    if message is None and error == "RuntimeError":  # as gloo raises for a dead peer
        return True
    if bye.crash:  # NCCL's watchdog aborts
        return bye.crash == "SIGABRT" and was_waiting
    first_line = (message or "").partition("\n")[0]
    if "cuda error" in first_line.lower():  # its own, even when NCCL is the first to meet it
        return False
    if bye.phase == "data" and not _BACKEND.search(f"{error} {first_line}"):
        return False  # the other end was a loader's worker, or storage
    return _PEER_FAILED.search(f"{error} {first_line}") is not None


def may_be_timeout(bye: Bye) -> bool:
    return bool(bye.crash or _TIMED_OUT.search(bye.error_message or ""))


def is_out_of_memory(bye: Bye) -> bool:
    return "outofmemory" in squashed(bye.error or "") or bool(
        _NO_DEVICE_MEMORY.match(bye.error_message or "")
    )


def failed_request_bytes(bye: Bye) -> float | None:
    found = _REQUEST.search(bye.error_message or "")
    return float(found[1]) * {"K": 2**10, "M": 2**20, "G": 2**30}[found[2]] if found else None


def is_cuda_error(bye: Bye) -> bool:
    return (bye.error_message or "").startswith("CUDA error")


def is_bus_error(bye: Bye) -> bool:
    return "SIGBUS" in (bye.crash, bye.worker_crash) or "Bus error" in (bye.error_message or "")

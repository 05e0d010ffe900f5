"""A light trainer, as PyTorch takes minutes to import under emulation. Its argument says how it ends."""

import ctypes
import itertools
import mmap
import os
import sys
import time

import stepwatch

watch, kept, end = stepwatch.connect(), [], sys.argv[1]
print("path", os.environ.get("PYTHONPATH"), flush=True)
for step in itertools.count():
    with watch.step(), watch.phase("forward"):
        time.sleep(0.5)
    if step < 40:
        continue
    if end == "completes":
        break
    if end == "runs out of memory":
        kept.append(b"x" * 10**9)
    elif end == "crashes":
        ctypes.string_at(0)
    elif end == "fills shm":
        with open(f"/dev/shm/{step}", "w+b") as file:
            file.truncate(2 << 20)
            kept.append(mmap.mmap(file.fileno(), 0))
        kept[-1].write(bytes(2 << 20))

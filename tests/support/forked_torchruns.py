"""Runs many torchruns side by side, for one import of PyTorch: `forked_torchruns FOLDER JOBS`.

JOBS is as for `forked_ranks`. Each launcher is torchrun itself, but it forks its ranks where it would start
new Pythons, and kills them sooner when a signal has not ended them. Its process id is in FOLDER/NAME.pid.
"""

import atexit
import json
import multiprocessing
import os
import signal
import sys
import traceback
from pathlib import Path

import torch
from torch.distributed import run
from torch.distributed.elastic.multiprocessing import api
from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

from tests.support.forking import preload, run_as_python
from tests.support.torch_jobs import torchrun

KILL_AFTER_SECONDS = 3


class ForkedRank:
    """As much of a `Popen` as torchrun uses."""

    def __init__(self, args, env):
        self._process = multiprocessing.get_context("fork").Process(target=self._run, args=([*args[2:]], env))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        self.returncode = self._process.exitcode
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    @staticmethod
    def _run(command, env):
        os.setsid()
        torch.accelerator.is_available = has_accelerator
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.environ |= env
        try:
            run_as_python(command)
        except BaseException as error:
            sys.last_value = error
            traceback.print_exc()
        atexit._run_exitfuncs()
        os._exit(hasattr(sys, "last_value"))


preload()
# Asking starts CUDA, which no forked rank could then use.
has_accelerator, torch.accelerator.is_available = torch.accelerator.is_available, lambda: False
close = api.SubprocessContext._close
api.SubprocessContext._close = lambda self, death_sig, timeout=None: close(
    self, death_sig, KILL_AFTER_SECONDS
)
SubprocessHandler._popen = lambda _, args, env: ForkedRank(args, env)
del os.environ["STEPWATCH_MONITOR"]  # so that each job has its own, as it would
folder, launchers = Path(sys.argv[1]), set()
for name, (size, *command) in json.loads(sys.argv[2]).items():
    options = torchrun(size)[3:]
    if (pid := os.fork()) == 0:
        (folder / name).mkdir()
        os.environ |= {"STEPWATCH_JOB": name, "STEPWATCH_RECORD": str(folder / name)}
        sys.exit(run.main([*options, *command]))
    (folder / f"{name}.pid").write_text(str(pid))
    launchers.add(pid)
signal.signal(signal.SIGTERM, lambda *_: [os.kill(pid, signal.SIGTERM) for pid in launchers])
while launchers:
    launchers.discard(os.wait()[0])

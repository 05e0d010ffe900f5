"""How the scripts of `jobs/` are started on the stand-in."""

import re
import sys
from pathlib import Path

from tests.support.programs import ROOT
from tests.support.standin import standin_environment
from tests.support.torch_jobs import forked
from tests.support.trial import Trial

JOBS = Path(__file__).with_name("jobs")


def command(script, *arguments, ranks=2, launcher=forked):
    return [*(launcher(ranks) if ranks > 1 else [sys.executable]), JOBS / script, *arguments]


def environment(daemon, **settings):
    return {
        **standin_environment(daemon.folder, **settings),
        "PYTHONPATH": str(ROOT),
        "TORCH_FR_BUFFER_SIZE": "10000",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(daemon.folder / "inductor"),
        "TRITON_CACHE_DIR": str(daemon.folder / "triton"),
    }


def ranks_that_read_a_loss(daemon):
    """Its value means nothing on the stand-in."""
    texts = (file.read_text() for file in (daemon.folder / "job.runs").rglob("*.jsonl"))
    return {int(re.search(r'"rank": ?(\d+)', text)[1]) for text in texts if '"not_finite"' in text}


def watch(daemon, script, *arguments, ranks=2, launcher=forked, **settings):
    with Trial(daemon) as trial:
        words = command(script, *arguments, ranks=ranks, launcher=launcher)
        job = trial.start(words, **environment(daemon, **settings))
        trial.watch()
    assert len(job.ranks) == ranks, job.story
    return job

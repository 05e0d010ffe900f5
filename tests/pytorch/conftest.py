import textwrap

import pytest

from tests.support.job_log import complaints
from tests.support.programs import ROOT, require_module
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts, run_source, when_ended

HEADER = """
import gc, os, sys, time, torch
from torch import nn
from tests.support.toy_model import *
"""
ON_GPU = "from tests.support.toy_gpu import *\n"


@pytest.fixture(autouse=True)
def pytorch_can_import_the_toy_model(monkeypatch):
    require_module("torch")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def watch_script(daemon):
    """Runs a one-rank script under `stepwatch run`, and gives the last scrape and the script's facts."""

    def run(source, **options):
        output, errors = run_source(daemon, HEADER + textwrap.dedent(source), **options)
        assert complaints(errors) == []
        scrape = when_ended(daemon, job=options.get("job", "job"))
        assert not any(scrape.by("reason", "messages_rejected_total").values()), daemon.log
        return scrape, next(iter(printed_facts(output)), None)

    return run


@pytest.fixture
def watch_on_gpu(watch_script, folder):
    """The same on a stand-in GPU, whose process is rank 0 of any world."""

    def run(source, **options):
        environment = standin_environment(folder, alone=True)
        return watch_script(ON_GPU + textwrap.dedent(source), **environment, **options)

    return run

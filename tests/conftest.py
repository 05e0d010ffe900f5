import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.daemon import DaemonProcess

with contextlib.suppress(ImportError):  # `make test-gpu` does without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
    settings.load_profile("seeded")

os.environ["HF_HUB_OFFLINE"] = "1"  # a test that wants a hub says so

pytest.register_assert_rewrite("tests.support.timing", "tests.support.trial")

# A script's `make test &` starts with Ctrl-C ignored, and the programs under test would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def runs_are_not_the_users(tmp_path_factory):
    os.environ["STEPWATCH_RUNS"] = str(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def folder():
    """A temporary folder whose path is short enough to hold Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="sw") as path:
        yield Path(path)


@pytest.fixture
def make_daemon(folder):
    """Makes daemons, not yet started, and stops them after the test."""
    made = []

    def make(config=None, **options):
        made.append(DaemonProcess(folder / f"node{len(made)}", config, **options))
        return made[-1]

    yield make
    for daemon in made:
        daemon.stop()
        assert not daemon.process or "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def daemon(make_daemon):
    return make_daemon().start()

"""Real users, as the kernel tells them apart."""

import contextlib
import os
import tempfile

import pytest

from stepwatch.client.output import transport
from stepwatch.daemon.ingest import listeners
from stepwatch.wire.address import UnixAddress, private_socket
from tests.support.daemon import hello, step

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
ANN, BOB = 60001, 60002


@contextlib.contextmanager
def acting_as(user):
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def test_a_user_cannot_write_into_anothers_job_or_device(folder, daemon):
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    with acting_as(ANN):
        daemon.send(hello(attempt="a"), {"type": "device", "gpu": "npu", "utilization": 0.1}, step())
    daemon.wait_until("steps_total", 1)
    with acting_as(BOB):
        device = {"type": "device", "gpu": "npu", "utilization": 0.9}
        daemon.send(hello(attempt="a", totals={"steps": 99}), device, {"type": "bye"})
    scrape = daemon.wait_until("messages_rejected_total", 1, reason="forbidden")
    assert scrape.by("training_job", "steps_total") == {"job": 1, "job~2": 99}
    assert scrape.value("rank_up", training_job="job") == 1
    assert scrape.value("gpu_utilization_ratio") == 0.1


@pytest.mark.parametrize("plant", ["folder", "link"])
def test_a_private_folder_that_another_user_planted_is_not_used(folder, monkeypatch, plant):
    folder.chmod(0o1777)
    (folder / "file").touch()
    (folder / "own").mkdir(0o700)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(listeners, "SYSTEM_SOCKET", str(folder / "file/unusable.sock"))
    path = private_socket(str(folder))
    with acting_as(BOB):
        if plant == "folder":
            os.mkdir(os.path.dirname(path), 0o700)
        else:
            os.symlink(folder / "own", os.path.dirname(path))
    with pytest.raises(listeners.ListenError, match="not this user's alone"):
        listeners._bind_default()
    assert UnixAddress(path) not in transport._default_addresses()

import os
import subprocess
import sys
import threading

import pytest

from stepwatch.client.sampling import cgroup
from stepwatch.client.sampling.host import HostReader
from tests.support.waiting import wait_for

MB = 10**6
VERSION_2 = {
    "job/memory.max": "max",
    "job/cpu.max": "max 100000",
    "memory.max": 100 * MB,
    "memory.current": 95 * MB,
    "memory.stat": f"file {70 * MB}\nshmem {10 * MB}\nactive_file {20 * MB}\ninactive_file {40 * MB}",
    "cpu.max": "150000 100000",
    "cpu.stat": "nr_periods 50\nnr_throttled 40",
}
VERSION_1 = {
    "job/memory.limit_in_bytes": 2**63 - 4096,
    "job/memory.usage_in_bytes": MB,
    "job/cpu.cfs_quota_us": -1,
    "job/cpu.cfs_period_us": 100000,
    "memory.limit_in_bytes": 100 * MB,
    "memory.usage_in_bytes": 95 * MB,
    "memory.stat": f"active_file 0\ntotal_active_file {20 * MB}\ntotal_inactive_file {40 * MB}",
    "cpu.cfs_quota_us": 150000,
    "cpu.cfs_period_us": 100000,
    "cpu.stat": "nr_periods 50\nnr_throttled 40",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limits_of_a_group_above_apply_and_the_page_cache_is_free(files, tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroup, "folders_of", lambda _: [tmp_path / "job", tmp_path])
    reading = HostReader().read(None, ())
    assert (reading["free_bytes"], reading["limit_bytes"]) == (65 * MB, 100 * MB)
    assert (reading["quota_cores"], reading["periods"], reading["throttled_periods"]) == (1.5, 50, 40)


def test_with_no_group_the_machine_is_the_limit(monkeypatch):
    monkeypatch.setattr(cgroup, "folders_of", lambda _: [])
    reading = HostReader().read(None, ())
    assert (
        reading["free_bytes"]
        < reading["limit_bytes"]
        == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )
    assert "quota_cores" not in reading


def test_a_thread_that_shares_its_core_is_seen_to_wait():
    reader, cores = HostReader(), os.sched_getaffinity(0)
    before = reader.read(threading.get_ident(), ())["waiting_seconds"]
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])

    def has_waited():
        sum(range(10**6))
        return reader.read(threading.get_ident(), ())["waiting_seconds"] > before + 0.1

    try:
        assert wait_for(has_waited)
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)

"""What systemd and a kubelet expect of the daemon."""

import os
import socket

import pytest

from tests.support.waiting import wait_for


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_readiness_life_reloads_and_the_stop(folder, make_daemon, abstract):
    path = f"{folder}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + path)
        manager.settimeout(30)
        heard = iter(lambda: manager.recv(4096).decode(), None)
        daemon = make_daemon("", env={"NOTIFY_SOCKET": "@" * abstract + path, "WATCHDOG_USEC": "1500000"})
        daemon.start()
        assert [next(heard) for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
        states = (state for state in heard if state != "WATCHDOG=1")
        daemon.reload("misspelt: 1")
        assert next(states).startswith("RELOADING=1\nMONOTONIC_USEC=")
        assert next(states).startswith("READY=1\nSTATUS=The last reload failed")
        assert daemon.stop() == 0
        assert "STOPPING=1" in states


@pytest.mark.slow
def test_a_swapped_config_map_takes_effect_and_a_bad_one_changes_nothing(folder, make_daemon):
    def publish(version, text):
        (folder / version).mkdir()
        (folder / version / "config.yaml").write_text(text)
        os.utime(folder / version / "config.yaml", (0, 0))
        (folder / "..new").symlink_to(version)
        (folder / "..new").replace(folder / "..data")

    publish("first", "jobs: [{name: a, world_size: 2}]")
    (folder / "config.yaml").symlink_to("..data/config.yaml")
    daemon = make_daemon()
    daemon.command += ["--config", str(folder / "config.yaml")]
    assert daemon.start().scrape().value("world_size") == 2
    publish("bad", "jobs: [{name: a, world_sise: 3}]")
    assert daemon.wait_until("config_last_reload_successful", 0).value("world_size") == 2
    publish("last", "jobs: [{name: a, world_size: 4}]")
    assert daemon.wait_until("world_size", 4).value("config_last_reload_successful") == 1
    wait_for(lambda: daemon.log.count("reload") == 2, describe=lambda: daemon.log)  # a thread writes it

"""The real daemon at its real limits: a counted refusal that names the limit, and no harm to others."""

import contextlib
import json
import signal
import socket
import subprocess
import threading

import pytest

from stepwatch.daemon.ingest.connection import MAX_CONNECTIONS
from stepwatch.engine.state.registry import MAX_JOBS, MAX_RANKS, MAX_REPORTED_DEVICES
from tests.support.daemon import hello, lines, step
from tests.support.limited import CAPS, allow_files, capped
from tests.support.ports import free_port
from tests.support.programs import missing, require_program
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def node(make_daemon):
    """It also listens on TCP, whose peer is another sender than this user."""
    require_program("prlimit")
    if not allow_files(2 * MAX_CONNECTIONS):
        missing("the limit on open files is too low")

    def start(files=None, **env):
        daemon = make_daemon(env=env)
        daemon.tcp = free_port()
        daemon.command += ["--listen", f"tcp:127.0.0.1:{daemon.tcp}"]
        return capped(daemon, files)

    return start


def refused(scrape):
    return {reason: n for reason, n in scrape.by("reason", "messages_rejected_total").items() if n}


def last_words(connection):
    refusal = json.loads(connection.recv(999))
    return refusal["reason"], refusal["detail"]


def is_welcome(daemon, **where):
    """Whether a new job gets its hello past the limits. It needs no scrape, which at a limit is large."""
    newest = daemon.send(hello("welcome", attempt="a", elapsed_seconds=2), **where)
    newest.sendall(lines(hello("welcome", attempt="a", elapsed_seconds=1)))
    return last_words(newest)[0] == "superseded"


def test_a_line_past_a_limit_is_named_in_the_count_and_the_log(node):
    names = [f"name{number}" for number in range(25)]
    past = {
        "line_too_long": (b"x" * (8 << 20) + b"\n", "262144 bytes"),
        "nesting_too_deep": (b"[" * 100_000 + b"\n", "32 levels"),
        "label_too_long": (step(phases={"x" * 129: 0}), "<= 128"),
        "too_many_phases": (step(phases=dict.fromkeys(names, 0)), "24 phases"),
        "too_many_operations": (step(collectives=[{"op": name} for name in names]), "24 operations"),
        "too_many_groups": ({"type": "heartbeat", "groups": [{"group": "g", "issued": 1}] * 33}, "<= 32"),
    }
    job, daemon = "a\x1b[2J\nERROR forged", node()
    devices = [{"type": "device", "gpu": str(number)} for number in range(MAX_REPORTED_DEVICES + 1)]
    large = hello(job, description={"model_config": {"x": "x" * 65536}, "parameters": 1000})
    connection = daemon.send(large, *devices)
    for line, _ in past.values():
        connection.sendall(lines(line))
    connection.sendall(lines(step()))
    past |= {"too_many_devices": (None, "256 devices"), "description_too_large": (None, "65536 bytes")}
    assert refused(daemon.wait_until("steps_total", 3)) == dict.fromkeys(past, 1)
    for reason, (_, limit) in past.items():
        assert any(reason in line and limit in line for line in daemon.log.splitlines())
    assert "\x1b" not in daemon.log
    assert "\nERROR forged" not in daemon.log


def test_one_sender_that_takes_every_job_shuts_out_only_itself(node):
    daemon = node()
    held = [daemon.send(hello(f"job{number}")) for number in range(MAX_JOBS)]
    daemon.scrape_when(lambda scrape: len(scrape.series("rank_up")) == MAX_JOBS)
    assert last_words(daemon.send(hello("more"))) == ("too_many_jobs", "a daemon follows 1024 jobs")
    assert is_welcome(daemon, port=daemon.tcp)
    held[0].close()
    wait_for(lambda: is_welcome(daemon))


def test_ended_ranks_of_a_live_job_make_way(node):
    daemon = node()
    daemon.send(hello(rank=0))
    many = daemon.send(*(hello(rank=rank) for rank in range(1, MAX_RANKS + 1)))
    many.shutdown(socket.SHUT_WR)
    assert many.recv(999) == b""
    assert is_welcome(daemon)


def test_connections_that_never_say_hello_make_way(node):
    daemon = node()
    sensor = daemon.send({"type": "device", "gpu": "npu", "utilization": 0.1}, port=daemon.tcp)
    silent = [daemon.send() for _ in range(MAX_CONNECTIONS)]
    assert last_words(silent[0]) == ("too_many_connections", "a daemon holds 4096 connections")
    daemon.send(hello(), step())
    sensor.sendall(lines({"type": "device", "gpu": "npu", "utilization": 0.2}))
    daemon.wait_until("gpu_utilization_ratio", 0.2)
    assert refused(daemon.wait_until("steps_total", 1)) == {"too_many_connections": 2}


def test_with_few_files_one_sender_leaves_some_for_others_and_for_scrapes(node):
    daemon = node(files=256)
    for rank in range(300):
        with contextlib.suppress(ConnectionError):
            daemon.send(hello(rank=rank))
    daemon.scrape_when(lambda scrape: refused(scrape) == {"too_many_connections": 300 - 102})
    daemon.send(hello("other"), step(), port=daemon.tcp)
    daemon.wait_until("steps_total", 1, training_job="other")
    assert "room for 102 timing connections" in daemon.log


def test_unfinished_lines_and_descriptions_cannot_fill_the_memory(node):
    daemon = node()
    bulky = lines(hello(description={"junk": [[]] * 60_000})).replace(b'"rank": 0', b'"rank": %d')
    for rank in range(64):
        daemon.send(bulky % rank)
    for _ in range(1200):
        with contextlib.suppress(ConnectionError):
            daemon.send(b"x" * 200_000)
    daemon.scrape_when(refused)  # senders take turns, so the next one could otherwise be read first
    daemon.send(hello("other", description={"junk": "x" * 200_000}), step(), port=daemon.tcp)
    scrape = daemon.wait_until("steps_total", 1, training_job="other")
    assert set(refused(scrape)) == {"too_many_long_lines"}
    assert "32 MiB" in daemon.log


def test_a_peer_without_the_token_is_hung_up_on_at_its_first_line(node):
    daemon = node(STEPWATCH_TOKEN="s3cret")
    assert last_words(daemon.send(b"junk\n" * 9, port=daemon.tcp))[0] == "malformed"
    assert refused(daemon.scrape()) == {"malformed": 1}


@pytest.mark.parametrize("line", [step(1e-6, tokens=1), b"x\n"], ids=["steps", "junk"])
def test_a_flood_starves_neither_a_rank_nor_a_scrape(node, line):
    daemon, stop = node(), threading.Event()
    quiet, burst = daemon.send(hello("quiet")), lines(line) * (65536 // len(lines(line)))
    flooders = [daemon.send(hello("flood", rank)) for rank in range(256)]

    def flood():
        while not stop.wait(0.05):
            for connection in flooders:
                with contextlib.suppress(OSError):
                    connection.send(burst, socket.MSG_DONTWAIT)

    for connection in flooders:
        connection.settimeout(None)
        connection.sendall(burst)
    thread = threading.Thread(target=flood)
    thread.start()
    try:
        quiet.sendall(lines(step()))
        daemon.wait_until("steps_total", 1, training_job="quiet")
    finally:
        stop.set()
        thread.join()


def test_a_flooding_rank_is_held_back_and_loses_nothing(node):
    daemon, record = node(), lines(step(1e-6, tokens=3))
    connection = daemon.send(hello())
    daemon.process.send_signal(signal.SIGSTOP)
    connection.setblocking(False)
    stream = record * 50_000
    taken = connection.send(stream)
    assert taken < len(stream)
    daemon.process.send_signal(signal.SIGCONT)
    connection.settimeout(30)
    connection.sendall(stream[taken:])
    assert daemon.wait_until("steps_total", 50_000).value("tokens_total") == 150_000


def test_a_rank_that_restarts_while_the_daemon_is_behind_is_no_second_job(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    for attempt in "abc":
        daemon.send(hello(attempt=attempt), lines(step()) * 1000).close()
    daemon.process.send_signal(signal.SIGCONT)
    scrape = daemon.scrape_when(lambda s: sum(s.by("training_job", "steps_total").values()) == 3000)
    assert scrape.by("training_job", "steps_total") == {"job": 3000}


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (8 << 20), "1 MiB"),
        ("a: " + "[" * 1_000_000, "32 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)), "100,000"),
    ],
    ids=["size", "nesting", "aliases"],
)
def test_a_config_past_a_limit_stops_the_start(make_daemon, text, limit):
    require_program("prlimit")
    done = subprocess.run([*CAPS, *make_daemon(text).command], capture_output=True, text=True, timeout=60)
    assert (done.returncode, limit in done.stderr) == (2, True)

import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from stepwatch.status.fetch import MAX_REPLY_BYTES, FetchError, fetch, parse_url
from tests.support.daemon import hello, step
from tests.support.ports import free_port
from tests.support.programs import STEPWATCH
from tests.support.reports import HOSTILE, KNOWN_FLOP, dying, status_of, working
from tests.support.waiting import wait_for

OK = b"HTTP/1.1 200 OK\r\n\r\n"


def status(*arguments, **env):
    done = subprocess.run(
        [STEPWATCH, "status", *arguments],
        capture_output=True,
        text=True,
        env={**os.environ, **env},
        timeout=60,
    )
    assert "Traceback" not in done.stderr
    return done


@contextlib.contextmanager
def answering(chunks):
    """A server that is not a daemon."""

    def answer():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.recv(9999)
            for chunk in chunks:
                connection.sendall(chunk)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_it_shows_grouped_findings_then_jobs_then_gpus_and_ignores_a_proxy(make_daemon):
    daemon = make_daemon("window_seconds: 20").start()
    assert "stepwatch run" in status("--url", daemon.url).stdout
    for rank in range(3):
        daemon.send(*working("gone", rank), dying())
    wait_for(lambda: len(status_of(daemon)["findings"]) == 3)
    device = {"type": "device", "gpu": "npu-0", "utilization": 0.42}
    daemon.send(*working("too-good", tokens=50_000, description=KNOWN_FLOP), device)
    wait_for(lambda: status_of(daemon)["gpus"])
    proxy = f"http://127.0.0.1:{free_port()}"
    done = status("--url", daemon.url, http_proxy=proxy, HTTP_PROXY=proxy, no_proxy="", NO_PROXY="")
    assert (done.returncode, done.stdout.count("CRITICAL")) == (0, 1)
    assert done.stdout.startswith("CRITICAL rank_lost on ranks 0-2 of gone")
    places = [
        done.stdout.index(text) for text in ("Next:", "fb", "too-good", "above 100%", "utilization 42%")
    ]
    assert places == sorted(places)
    assert json.loads(status("--url", daemon.url, "--json").stdout).keys() == status_of(daemon).keys()


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1", "TERM": "xterm"}, {"PYTHONIOENCODING": "ascii"}])
@pytest.mark.slow
def test_a_trainers_text_stays_text(make_daemon, env):
    daemon = make_daemon("window_seconds: 10").start()
    device = {"type": "device", "gpu": HOSTILE}
    daemon.send(hello(HOSTILE + "é"), step(phases={HOSTILE: 1}), device, dying(HOSTILE))
    wait_for(lambda: status_of(daemon)["findings"])
    shown, as_json = (status("--url", daemon.url, *more, COLUMNS="400", **env) for more in ([], ["--json"]))
    assert shown.stdout.count(r"[/x][red]\x1b[2J\x9b\u202e:smile:") >= 3
    assert json.loads(as_json.stdout)["jobs"][0]["name"] == HOSTILE + "é"
    assert not any(control in shown.stdout + as_json.stdout for control in ("\x1b[2J", "\x9b", "\u202e"))


def test_job_leaves_out_the_other_jobs_and_their_findings(make_daemon):
    daemon = make_daemon("window_seconds: 20").start()
    for name in ("mine", "theirs"):
        daemon.send(*working(name), dying())
    wait_for(lambda: len(status_of(daemon)["findings"]) == 2)
    shown, as_json = (status("--url", daemon.url, "--job", "mine", *more).stdout for more in ([], ["--json"]))
    assert ("of mine" in shown, "theirs" in shown + as_json) == (True, False)
    assert [len(json.loads(as_json)[key]) for key in ("jobs", "findings")] == [1, 1]
    for more in ([], ["--json"], ["--watch"]):
        done = status("--url", daemon.url, "--job", "mien", *more)
        assert (done.returncode, done.stdout) == (1, "")
        assert 'no job named "mien"; it has mine, theirs' in done.stderr


@pytest.mark.slow
def test_watch_redraws_a_terminal_outlasts_the_daemon_and_stops_on_ctrl_c(daemon):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    env = {**os.environ, "TERM": "xterm"}
    watch = subprocess.Popen([STEPWATCH, "status", "--watch", "--url", daemon.url], stdout=terminal, env=env)
    seen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(screen, 65536))
        return text in seen

    try:
        wait_for(lambda: shows(b"No job has reported"))
        daemon.send(*working("newcomer"))
        wait_for(lambda: shows(b"newcomer") and shows(b"\x1b[2K"))
        daemon.stop()
        wait_for(lambda: shows(b"Trying again"))
    finally:
        watch.send_signal(signal.SIGINT)
    assert watch.wait(30) == 0
    wait_for(lambda: shows(b"\x1b[?25h"))  # the cursor is back
    os.close(screen), os.close(terminal)


@pytest.mark.slow
def test_watch_with_json_prints_one_a_line_and_ends_with_its_reader(daemon):
    for name in ("mine", "theirs"):
        daemon.send(*working(name))
    wait_for(lambda: len(status_of(daemon)["jobs"]) == 2)
    command = [STEPWATCH, "status", "--watch", "--json", "--job", "mine", "--url", daemon.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        first, second = (json.loads(watch.stdout.readline()) for _ in range(2))
        watch.stdout.close()
        assert watch.stderr.read() == b""
    assert second["daemon"]["timestamp"] > first["daemon"]["timestamp"]
    assert [job["name"] for job in second["jobs"]] == ["mine"]


@pytest.mark.parametrize("more", [[], ["--watch"]])
def test_no_daemon_exits_with_1(more):
    done = status("--url", f"127.0.0.1:{free_port()}", *more)
    assert (done.returncode, done.stdout, "stepwatch serve" in done.stderr) == (1, "", True)


def test_a_bad_url_exits_with_2_and_a_password_is_not_echoed():
    done = status("--url", "http://me:s3cret@127.0.0.1:1")
    assert (done.returncode, "s3cret" in done.stderr) == (2, False)


@pytest.mark.parametrize("text", ["", "file:///etc", "http://", "node:port", "node:99999", "http://[", "a b"])
def test_what_is_not_a_url_is_refused(text):
    with pytest.raises(ValueError, match="is not a URL"):
        parse_url(text)


@pytest.mark.parametrize(
    ("text", "base"),
    [
        ("node7", "http://node7:10173"),
        ("[::1]:80/", "http://[::1]:80"),
        ("http://node7:1/metrics", "http://node7:1"),
        ("https://proxy/node7/api/v1/status", "https://proxy/node7"),
    ],
)
def test_each_way_to_name_a_daemon(text, base):
    assert str(parse_url(text)) == f"{base}/api/v1/status"


@pytest.mark.parametrize(
    ("chunks", "problem"),
    [
        ([b"HTTP/1.1 404 Not Found\r\n\r\n"], "is that a stepwatch daemon"),
        ([b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n"], "status 302"),
        ([b"SSH-2.0\r\n"], "broken HTTP reply"),
        ([OK, b"<html>"], "did not send a stepwatch status"),
        ([OK, b'{"findings": 1}'], "did not send a stepwatch status"),
        ([OK, b'{"more":' + b"[" * 100_000], "did not send a stepwatch status"),
        ([OK, *[b" " * (MAX_REPLY_BYTES // 64)] * 65], "64 MiB allowed"),
    ],
)
def test_a_reply_from_something_else_is_named(chunks, problem):
    with answering(chunks) as url, pytest.raises(FetchError, match=problem):
        fetch(parse_url(url))


def test_a_reply_that_trickles_in_is_given_up_on():
    def trickle():
        yield OK
        for _ in range(200):
            time.sleep(0.05)
            yield b" "

    with answering(trickle()) as url, pytest.raises(FetchError, match=r"within 0\.5 s"):
        fetch(parse_url(url), seconds=0.5)


@pytest.mark.parametrize(("module", "spared"), [("status", "jinja2 numpy rich"), ("serve", "jinja2 rich")])
def test_a_command_loads_only_what_it_needs(module, spared):
    script = f"import sys, stepwatch.cli.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(spared.split())

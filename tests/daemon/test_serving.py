import gzip
import os
import signal
import socket
import stat
import subprocess

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from prometheus.generator.metrics_page import reference
from stepwatch.daemon.metrics.exposition import SCOPES
from tests.support.daemon import fetch, hello, lines, step
from tests.support.ports import free_port
from tests.support.programs import ROOT, STEPWATCH, require_program
from tests.support.waiting import wait_for

JOB = "jobs:\n  - {name: job, parameters: %s, sharding: full_shard, world_size: 4, precision: fp32}\n"


def serve(*arguments):
    command = [STEPWATCH, "serve", "--web.listen-address", "127.0.0.1:0", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


def test_it_is_ready_serves_both_formats_and_stops_cleanly(daemon):
    daemon.send(hello(), step())
    daemon.wait_until("steps_total", 1)
    wait_for(lambda: daemon.status_of("/-/ready") == 200)
    assert (daemon.status_of("/-/healthy"), daemon.status_of("/nothing")) == (200, 404)
    headers = {"Accept": "application/openmetrics-text; version=1.0.0", "Accept-Encoding": "gzip"}
    response = fetch(f"{daemon.url}/metrics", **headers)
    assert response.headers["Content-Type"].startswith("application/openmetrics-text")
    families = text_string_to_metric_families(gzip.decompress(response.read()).decode())
    assert "stepwatch_steps" in {family.name for family in families}
    assert stat.S_IMODE(os.stat(daemon.socket_path).st_mode) == 0o666
    assert daemon.stop() == 0
    assert not os.path.exists(daemon.socket_path)


def test_bad_lines_are_counted_logged_once_and_harm_nobody(daemon):
    daemon.send(step(), hello("noisy"), b"junk\n" * 500, b"x" * 300_000 + b"\n", step())
    daemon.send(hello("quiet"), step())
    scrape = daemon.scrape_when(lambda s: s.by("training_job", "steps_total") == {"noisy": 1, "quiet": 1})
    counted = {reason: n for reason, n in scrape.by("reason", "messages_rejected_total").items() if n}
    assert counted == {"no_hello": 1, "malformed": 500, "line_too_long": 1}
    assert daemon.log.count("(malformed") == 1


def test_a_bad_reload_keeps_the_old_config(make_daemon):
    daemon = make_daemon(JOB % 1000).start()
    assert daemon.scrape().value("memory_model_state_bytes") == 4000
    daemon.reload(JOB % "many")
    assert daemon.wait_until("config_last_reload_successful", 0).value("memory_model_state_bytes") == 4000
    assert "stepwatch.yaml:2" in daemon.log
    daemon.reload(JOB % 2000)
    assert daemon.wait_until("config_last_reload_successful", 1).value("memory_model_state_bytes") == 8000


def test_a_reload_moves_the_listeners_and_keeps_open_connections(make_daemon):
    daemon, port = make_daemon("listen: [unix:daemon.sock]", arguments=[]).start(), free_port()
    connection = daemon.send(hello(), step())
    daemon.wait_until("steps_total", 1)
    daemon.reload(f"listen: ['tcp:127.0.0.1:{port}']")
    wait_for(lambda: "reloaded" in daemon.log)
    connection.sendall(lines(step()))
    daemon.send(hello("over-tcp"), step(), port=port)
    daemon.scrape_when(lambda s: s.by("training_job", "steps_total") == {"job": 2, "over-tcp": 1})
    assert not os.path.exists(daemon.socket_path)


@pytest.mark.parametrize("family", [socket.AF_UNIX, socket.AF_INET])
@pytest.mark.slow
def test_it_dials_a_jobs_sockets_and_dials_again(make_daemon, folder, family):
    place = str(folder / "rank0.sock") if family == socket.AF_UNIX else ("127.0.0.1", free_port())
    address = f"unix:{folder}/rank*.sock" if family == socket.AF_UNIX else f"tcp:127.0.0.1:{place[1]}"
    daemon = make_daemon(f"jobs: [{{name: dialled, sockets: ['{address}']}}]").start()
    with socket.create_server(place, family=family) as listener:
        listener.settimeout(30)
        for total in (1, 2):
            with listener.accept()[0] as connection:
                connection.sendall(lines(hello(), step()))
            daemon.wait_until("steps_total", total, training_job="dialled")


def test_tcp_needs_the_token_and_the_token_is_never_shown(make_daemon):
    port = free_port()
    daemon = make_daemon(
        env={"STEPWATCH_TOKEN": "s3cret"}, arguments=["--listen", f"tcp:127.0.0.1:{port}"]
    ).start()
    for opening in (hello("a"), hello("b", token="s3cres"), {"type": "device", "gpu": "x"}):
        assert b"unauthorized" in daemon.send(opening, port=port).recv(999)
    daemon.send(hello("c", token="s3cret"), step(), port=port)
    scrape = daemon.wait_until("steps_total", 1)
    assert scrape.value("messages_rejected_total", reason="unauthorized") == 3
    assert "s3cre" not in scrape.text + daemon.log


@pytest.mark.slow
def test_a_stale_socket_is_replaced_and_a_live_one_is_not(daemon):
    code, message = serve("--listen", daemon.address)
    assert (code, "another process listens" in message) == (1, True)
    daemon.stop(signal.SIGKILL)
    daemon.start().send(hello(), step())
    daemon.wait_until("steps_total", 1)


def test_a_file_in_the_sockets_place_is_left_alone(folder):
    (folder / "notes").write_text("mine")
    assert serve("--listen", f"unix:{folder}/notes")[0] == 1
    assert (folder / "notes").read_text() == "mine"


def test_bad_usage_and_a_bad_config_exit_with_2(folder):
    (folder / "bad.yaml").write_text("windw_seconds: 5\n")
    code, message = serve("--config", folder / "bad.yaml")
    assert (code, "window_seconds" in message) == (2, True)
    assert serve("--listen", "nowhere")[0] == 2


def test_the_shell_trainer_of_the_manual_reports(daemon):
    require_program("socat")
    subprocess.run(["bash", ROOT / "examples/trainer.sh", daemon.socket_path], check=True, timeout=60)
    assert daemon.wait_until("steps_total", 5).value("tokens_total") == 5 * 4096
    assert (ROOT / "examples/trainer.sh").read_text() in (ROOT / "docs/wire.md").read_text()


def test_the_manual_lists_the_declared_metrics():
    assert (ROOT / "docs/metrics.md").read_text() == reference(), "run `make docs`"


def test_each_family_is_declared_once_and_leaves_prometheus_its_labels():
    names = [scope.prefix + family.name for scope in SCOPES for family in scope.families]
    labels = {
        label for scope in SCOPES for family in scope.families for label in scope.labels + family.labels
    }
    assert len(names) == len({name.removesuffix("_total") for name in names})
    assert not labels & {"job", "instance", "pod", "namespace"}

"""The real daemon as a process, and trainers that speak the wire format by hand."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import STEPWATCH
from tests.support.waiting import wait_for

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, data=None, timeout=30, **headers):
    return _direct.open(urllib.request.Request(url, data, headers), timeout=timeout)


def lines(*messages):
    return b"".join(m if isinstance(m, bytes) else json.dumps(m).encode() + b"\n" for m in messages)


def hello(job="job", rank=0, **keys):
    return {"type": "hello", "v": 1, "job": job, "rank": rank, **keys}


def step(seconds=1.0, **keys):
    return {"type": "step", "seconds": seconds, **keys}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def series(self, name, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        names = (f"stepwatch_{name}", name)
        return [s for s in self.samples if s.name in names and wanted <= s.labels.items()]

    def value(self, name, **labels):
        """The one matching series' value, or None."""
        found = self.series(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, label, name, **labels):
        return {s.labels[label]: s.value for s in self.series(name, **labels)}


class DaemonProcess:
    def __init__(self, folder, config=None, env=None, arguments=None, program=STEPWATCH):
        folder.mkdir(exist_ok=True)
        self.folder, self.socket_path = folder, str(folder / "daemon.sock")
        self.address = f"unix:{self.socket_path}"
        self.config_file, self.log_file = folder / "stepwatch.yaml", folder / "daemon.log"
        self.command = [program, "serve", "--web.listen-address", "127.0.0.1:0"]
        self.command += ["--listen", self.address] if arguments is None else arguments
        if config is not None:
            self.config_file.write_text(config)
            self.command += ["--config", str(self.config_file)]
        self.env = {**os.environ, **(env or {})}
        self.process = None
        self._connections = contextlib.ExitStack()

    @property
    def log(self):
        return self.log_file.read_text()

    def start(self):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env, cwd=self.folder)

        def serving():
            assert self.process.poll() is None, self.log
            return re.search(r"serving (\S+:(\d+))/metrics", self.log)

        found = wait_for(serving, describe=lambda: self.log)
        self.url, self.port = found[1], int(found[2])
        return self

    def stop(self, number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
            self.process.send_signal(signal.SIGCONT)
        self._connections.close()
        return self.process and self.process.wait(30)

    def reload(self, config):
        self.config_file.write_text(config)
        self.process.send_signal(signal.SIGHUP)

    def status_of(self, path):
        try:
            return fetch(self.url + path).status
        except urllib.error.HTTPError as error:
            return error.code

    def scrape(self):
        return Scrape(fetch(f"{self.url}/metrics").read().decode())

    def scrape_when(self, condition, timeout=30):
        def matching():
            scrape = self.scrape()
            return condition(scrape) and scrape

        return wait_for(
            matching, timeout, describe=lambda: re.sub(r"#.*\n", "", self.scrape().text) + self.log
        )

    def wait_until(self, name, value, timeout=30, **labels):
        return self.scrape_when(lambda scrape: scrape.value(name, **labels) == value, timeout)

    def send(self, *messages, port=None):
        """Opens a connection, which stays open until it is closed or the daemon stops."""
        connection = self._connections.enter_context(
            socket.socket(socket.AF_INET if port else socket.AF_UNIX)
        )
        connection.connect(("127.0.0.1", port) if port else self.socket_path)
        connection.settimeout(30)
        connection.sendall(lines(*messages))
        return connection

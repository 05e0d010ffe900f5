"""Starts the daemon's parts, reloads them and stops them."""

import asyncio
import contextlib
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable

from stepwatch.daemon import systemd
from stepwatch.daemon.file_changes import FileChanges
from stepwatch.daemon.finding_log import FindingLog
from stepwatch.daemon.ingest.connection import Connections
from stepwatch.daemon.ingest.dialler import dial_jobs
from stepwatch.daemon.ingest.endings import follow_endings
from stepwatch.daemon.ingest.kubernetes import Kubernetes
from stepwatch.daemon.ingest.listeners import ListenError, Listeners
from stepwatch.daemon.ingest.slurm import Slurm
from stepwatch.daemon.ingest.stopped import note_stopped_processes
from stepwatch.daemon.late_driver import wait_until_restart_helps
from stepwatch.daemon.settings import Options, SettingsError
from stepwatch.daemon.web.routes import Routes
from stepwatch.daemon.web.server import WebServer
from stepwatch.devices.reading import DeviceSource
from stepwatch.engine import Budget, Clock, Engine
from stepwatch.engine.refusals import COMMON_HTTP_REASONS, Refusals
from stepwatch.engine.snapshot import Health, Snapshot
from stepwatch.holders.survey import Survey
from stepwatch.parsing.errors import ConfigError
from stepwatch.wire.address import TcpAddress
from stepwatch.wire.sockets import bind

log = logging.getLogger(__name__)

MEMORY_BUDGET = Budget(rank_bytes=176 << 20, window_bytes=64 << 20)
TURN_SECONDS = 0.005  # of a tick, before sockets are served again
REST_FACTOR = 10  # with very many ranks, rounds thin out rather than take the core


class Daemon:
    def __init__(self, options: Options, make_devices: Callable[[float], DeviceSource]) -> None:
        """Raises ConfigError or SettingsError."""
        self.url = ""
        self.stopping = asyncio.Event()
        self._options = options
        self._settings = options.load()
        self._reload_requested = asyncio.Event()
        self._reload_succeeded = True
        self._engine = Engine(self._settings.config, Clock(time.monotonic, time.time), MEMORY_BUDGET)
        self._connections = Connections(self._engine)
        self._listeners = Listeners(self._connections)
        self._devices = make_devices(self._settings.config.sample_interval_seconds)
        self._survey = Survey(options.pods_file, options.slurm_folder)
        self._files = FileChanges(self._settings.stamps)
        self._http_refusals = Refusals(time.monotonic, COMMON_HTTP_REASONS)
        routes = Routes(self.snapshot, self._devices, self._engine)
        self._web = WebServer(routes, self._settings.web, self._http_refusals)

    def snapshot(self) -> Snapshot:
        health = Health(
            dict(self._engine.refusals.counts), dict(self._http_refusals.counts), self._reload_succeeded
        )
        devices = self._devices.snapshot()
        self._engine.settle(devices)
        return self._engine.snapshot(devices, self._survey.holders, health)

    async def run(self) -> None:
        async with self.running():
            await self.stopping.wait()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises ListenError. A part that fails sets `stopping`, and its error is raised at the end."""
        self._handle_signals()
        listener = self._bind_web_address()
        tasks: list[asyncio.Task[None]] = []
        try:
            self._listeners.configure(self._settings.config.listen, self._settings.token)
            pods = [Kubernetes(folder) for folder in filter(None, [self._options.kubernetes_credentials])]
            parts = (
                self._web.serve(listener),
                self._devices.run(),
                dial_jobs(self._connections),
                self._tick_regularly(),
                follow_endings(self._engine, [Slurm(), *pods]),
                *(each.meet_pods(self._engine) for each in pods),
                self._survey.run(lambda: self._devices.snapshot().gpus),
                self._files.watch(self._reload_requested.set),
                self._reload_on_request(),
                systemd.feed_watchdog(),
                wait_until_restart_helps(self._devices, self._options.late_driver_file),
            )
            tasks = [asyncio.create_task(part) for part in parts]
            for task in tasks:
                task.add_done_callback(lambda _: self.stopping.set())
            log.info("serving %s/metrics", self.url)
            systemd.notify("READY=1")
            yield
        finally:
            systemd.notify("STOPPING=1")
            self._listeners.close()
            self._connections.close()
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            listener.close()
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)

    def _bind_web_address(self) -> socket.socket:
        address = self._options.web_address
        try:
            listener = bind(address)
        except OSError as error:
            raise ListenError(address.host_and_port, error) from None
        scheme = "https" if self._settings.web.tls else "http"
        self.url = f"{scheme}://{TcpAddress(*listener.getsockname()[:2]).host_and_port}"
        return listener

    async def _tick_regularly(self) -> None:
        finding_log = FindingLog()
        while True:
            await note_stopped_processes(self._connections)
            # CPU time, or waiting for a scrape's thread or a busy host would put off the next round.
            spent, turn_began = 0.0, time.thread_time()
            for _ in self._engine.tick(self._devices.snapshot()):
                if (turn := time.thread_time() - turn_began) > TURN_SECONDS:
                    await asyncio.sleep(0)
                    spent, turn_began = spent + turn, time.thread_time()
            finding_log.update(self._engine.findings())
            await asyncio.sleep(max(self._engine.tick_seconds, REST_FACTOR * spent))

    async def _reload_on_request(self) -> None:
        while True:
            await self._reload_requested.wait()
            self._reload_requested.clear()
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await self._reload()
            except (ConfigError, SettingsError, ListenError) as error:
                self._reload_succeeded = False
                log.error("reload failed, so the old config stays: %s", error)
                systemd.notify("READY=1\nSTATUS=The last reload failed, so the old config stays")
            else:
                self._reload_succeeded = True
                log.info("reloaded the config")
                systemd.notify("READY=1\nSTATUS=")

    async def _reload(self) -> None:
        settings = await asyncio.to_thread(self._options.load)
        if bool(settings.web.tls) != bool(self._settings.web.tls):
            raise SettingsError("turning TLS on or off needs a restart")
        self._listeners.configure(settings.config.listen, settings.token)
        self._settings, self._web.config, self._files.known = settings, settings.web, settings.stamps
        self._engine.configure(settings.config)
        self._devices.interval_seconds = settings.config.sample_interval_seconds

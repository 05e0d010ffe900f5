"""What each path answers."""

import asyncio
import gzip
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qs

import msgspec

from stepwatch.config.schema import limits_of
from stepwatch.daemon.metrics.exposition import render
from stepwatch.daemon.web.server import Request, Response
from stepwatch.devices.reading import DeviceSnapshot, DeviceSource
from stepwatch.engine import Engine
from stepwatch.engine.snapshot import Snapshot
from stepwatch.status import document, health
from stepwatch.views.node_health import node_health
from stepwatch.views.status import status_of

View = Callable[[Snapshot, Request], Response]
_UNCACHED = {"Cache-Control": "no-store"}


def _metrics(snapshot: Snapshot, request: Request) -> Response:
    return Response(200, *render(snapshot, request.headers.get("accept", "")))


def _status(snapshot: Snapshot, request: Request) -> Response:
    return Response(200, msgspec.json.encode(status_of(snapshot)) + b"\n", "application/json", _UNCACHED)


def _page(snapshot: Snapshot, request: Request) -> Response:
    from stepwatch.views import page  # a daemon that nobody visits never loads Jinja2

    headers = {**_UNCACHED, "Content-Security-Policy": page.CONTENT_SECURITY_POLICY}
    return Response(200, page.render_page(status_of(snapshot)), "text/html; charset=utf-8", headers)


def _part(excerpts: object, snapshot: Snapshot, request: Request) -> Response:
    body = {"status": status_of(snapshot), "limits": limits_of(snapshot.config), "excerpts": excerpts}
    return Response(200, msgspec.json.encode(body), "application/json", _UNCACHED)


def _only(name: str, snapshot: Snapshot) -> Snapshot:
    """Failing a job's full name, it takes the one that its trainers give: `train` for `train-42`."""
    known = {job.name: job.config.name for job in snapshot.jobs if job.ranks}
    known |= {each.job.name: str(each.job.description["name"]) for each in snapshot.summaries}
    wanted = {name} if name in known else {full for full, own in known.items() if own == name}
    summaries = tuple(each for each in snapshot.summaries if each.job.name in wanted)
    return replace(
        snapshot, jobs=tuple(job for job in snapshot.jobs if job.name in wanted), summaries=summaries
    )


def _health(devices: DeviceSnapshot, request: Request) -> Response:
    node = node_health(devices)
    status = 200 if node.state == "healthy" else 503
    if "application/json" in request.headers.get("accept", ""):
        return Response(status, msgspec.json.encode(node) + b"\n", "application/json", _UNCACHED)
    return Response(status, f"{node.line}\n".encode(), headers=_UNCACHED)


VIEWS: dict[str, View] = {"/metrics": _metrics, document.PATH: _status, "/": _page}


class Routes:
    def __init__(self, snapshot: Callable[[], Snapshot], devices: DeviceSource, engine: Engine) -> None:
        self._snapshot, self._engine = snapshot, engine
        self._devices = devices
        self._rendering = asyncio.Lock()  # one snapshot in memory, however many clients ask
        self._renderer = ThreadPoolExecutor(1)  # each thread would keep a heap of its own

    async def __call__(self, request: Request) -> Response:
        if request.path == "/-/healthy":
            return Response(200, b"healthy\n")
        if request.path == "/-/ready":
            return Response(200, b"ready\n") if self._devices.settled else Response(503, b"starting\n")
        if request.path == health.PATH:  # it does not queue behind scrapes
            return _health(self._devices.snapshot(), request)
        if request.path not in (*VIEWS, document.JOB_PATH):
            return Response(404, f"not found; try {', '.join(VIEWS)}\n".encode())
        async with self._rendering:
            snapshot = self._snapshot()
            if (view := VIEWS.get(request.path)) is None:
                snapshot = _only(parse_qs(request.query).get("name", [""])[0], snapshot)
                view = partial(_part, self._engine.excerpts(job.name for job in snapshot.jobs))
            return await asyncio.get_running_loop().run_in_executor(
                self._renderer, _render, view, snapshot, request
            )


def _render(view: View, snapshot: Snapshot, request: Request) -> Response:
    response = view(snapshot, request)
    if "gzip" not in request.headers.get("accept-encoding", "").lower():
        return response
    headers = {**response.headers, "Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
    return replace(response, body=gzip.compress(response.body, compresslevel=1), headers=headers)

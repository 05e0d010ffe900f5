"""A small HTTP/1.1 server, with or without TLS, in which no client can hold up another."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

import h11

from stepwatch.config.web import WebConfig
from stepwatch.daemon.web.access import Passwords, has_allowed_name
from stepwatch.engine.refusals import Refusals
from stepwatch.wire.messages import RefusedError

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_CLIENTS = 256
MAX_REQUEST_BYTES = 16 * 1024
REQUEST_SECONDS = 10.0  # also for a TLS handshake
IDLE_SECONDS = 120.0
RESPONSE_SECONDS = 30.0
MAX_UNREAD_BYTES = 64 << 20  # in all responses together, apart from the newest
PROBE_PATHS = ("/-/healthy", "/-/ready")  # they tell nothing, and a kubelet has no password


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str]  # by lower-case name
    query: str = ""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response]]
Client = asyncio.Task[None]


class WebServer:
    def __init__(self, handler: Handler, config: WebConfig, refusals: Refusals) -> None:
        self.config = config
        self._handler = handler
        self._refusals = refusals
        self._passwords = Passwords()
        self._clients: dict[object, Client] = {}  # by socket, the longest idle first
        self._answering: dict[object, int] = {}  # by socket, with the size of the response

    async def serve(self, listener: socket.socket) -> None:
        """Until cancelled. It accepts for itself, so that clients count before their TLS handshake."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                try:
                    stream, _ = await loop.sock_accept(listener)
                except OSError:  # out of files, or the client has gone
                    await asyncio.sleep(0.05)
                    continue
                if len(self._clients) >= MAX_CLIENTS:
                    idle = (key for key in self._clients if key not in self._answering)
                    detail = f"the longest idle of {MAX_CLIENTS} clients made way"
                    self._drop(next(idle, next(iter(self._clients))), "too_many_clients", detail)
                self._clients[stream] = asyncio.create_task(self._serve_client(stream))
                await asyncio.sleep(0)
        finally:
            for client in self._clients.values():
                client.cancel()

    def _refuse(self, reason: str, detail: str) -> None:
        self._refusals.note(RefusedError(reason, detail), "an HTTP client")

    def _drop(self, key: object, reason: str, detail: str) -> None:
        self._clients.pop(key).cancel()
        self._answering.pop(key, None)
        self._refuse(reason, detail)

    def _hold(self, key: object, response: Response) -> None:
        while sum(self._answering.values()) > MAX_UNREAD_BYTES:
            oldest = next(other for other, size in self._answering.items() if size)
            self._drop(oldest, "too_much_unread", f"unread responses may hold {MAX_UNREAD_BYTES >> 20} MiB")
        if key in self._answering:
            self._answering[key] = len(response.body)

    async def _serve_client(self, stream: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_REQUEST_BYTES)
        transport = None
        try:
            opening = loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader), stream, ssl=self.config.tls
            )
            transport, protocol = await _within(REQUEST_SECONDS, "handshake", opening)
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            await self._converse(stream, reader, writer)
            writer.close()
            await _within(RESPONSE_SECONDS, "response", writer.wait_closed())
        except RefusedError as refusal:
            self._refuse(refusal.reason, str(refusal))
        except ssl.SSLError as error:
            if transport is None:
                self._refuse("handshake_failed", str(error))
        except OSError:
            pass
        finally:
            self._clients.pop(stream, None)
            self._answering.pop(stream, None)
            if transport:
                transport.abort()

    async def _converse(
        self, key: object, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
        while True:
            try:
                request = await _within(REQUEST_SECONDS, "request", _read_request(http, reader))
            except h11.RemoteProtocolError as error:
                await self._send(http, writer, self._bad_request(error.error_status_hint))
                return
            if request is None or key not in self._clients:
                return
            self._clients[key] = self._clients.pop(key)
            if not has_allowed_name(writer.get_extra_info("peercert"), self.config.allowed_names):
                raise RefusedError("name_not_allowed", "its certificate has no name in client_allowed_sans")
            response = await self._respond(key, request)
            self._hold(key, response)
            await self._send(http, writer, response, with_body=request.method != b"HEAD")
            self._answering.pop(key, None)
            del response  # an idle client must not keep it
            if (http.our_state, http.their_state) != (h11.DONE, h11.DONE):
                return
            http.start_next_cycle()
            if http.trailing_data[0]:
                await asyncio.sleep(0)  # requests sent ahead do not keep others waiting
            else:
                http.receive_data(await _within(IDLE_SECONDS, "idle", _read(reader)))

    def _bad_request(self, status: int) -> Response:
        if status == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            reason, detail = "request_too_large", f"a request may have {MAX_REQUEST_BYTES} bytes"
        else:
            reason, detail = "malformed", "not an HTTP/1.1 request"
        self._refuse(reason, detail)
        return Response(status, f"{detail}\n".encode())

    async def _respond(self, key: object, request: h11.Request) -> Response:
        if request.method not in (b"GET", b"HEAD"):
            return Response(405, b"only GET and HEAD are allowed\n", headers={"Allow": "GET, HEAD"})
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.headers}
        path, _, query = request.target.decode("latin-1").partition("?")
        users = {} if path in PROBE_PATHS else self.config.users
        try:
            if users and not await self._passwords.accept(headers.get("authorization", ""), users):
                self._refuse("unauthorized", "the user or password is missing or wrong")
                return Response(
                    401, b"unauthorized\n", headers={"WWW-Authenticate": 'Basic realm="stepwatch"'}
                )
            self._answering[key] = 0
            return await self._handler(Request(path, headers, query))
        except Exception:
            log.exception("could not answer %r", path)
            return Response(500, b"internal error; the daemon's log has the details\n")

    async def _send(
        self, http: h11.Connection, writer: asyncio.StreamWriter, response: Response, with_body: bool = True
    ) -> None:
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "X-Content-Type-Options": "nosniff",
            **response.headers,
            **self.config.headers,
        }
        reason = HTTPStatus(response.status).phrase
        head = http.send(h11.Response(status_code=response.status, reason=reason, headers=[*headers.items()]))
        body = http.send(h11.Data(response.body)) if with_body else b""
        writer.write(head + body + http.send(h11.EndOfMessage()))
        await _within(RESPONSE_SECONDS, "response", writer.drain())


async def _within(seconds: float, stage: str, waiting: Awaitable[T]) -> T:
    with contextlib.suppress(asyncio.TimeoutError):
        return await asyncio.wait_for(waiting, seconds)
    raise RefusedError(f"{stage}_timeout", f"closed after {seconds:g} s")


async def _read(reader: asyncio.StreamReader) -> bytes:
    return await reader.read(MAX_REQUEST_BYTES // 4)


async def _read_request(http: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    request = None
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            http.receive_data(await _read(reader))
        elif isinstance(event, h11.Request):
            request = event
        else:  # the end of the request, or a body, which no route reads
            return request

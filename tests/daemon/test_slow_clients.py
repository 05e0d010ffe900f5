"""The real servers in this process, with their timeouts shortened."""

import asyncio
import contextlib
import socket
import ssl
import time

import pytest
import trustme

from stepwatch.config.web import WebConfig
from stepwatch.daemon.ingest import connection
from stepwatch.daemon.web import server
from stepwatch.engine.refusals import Refusals
from stepwatch.wire.address import TcpAddress
from stepwatch.wire.sockets import bind
from tests.support.daemon import hello, lines
from tests.support.node import Node

GET = b"GET %s HTTP/1.1\r\nHost: x\r\n\r\n"
LARGE = bytes(16 << 20)  # more than the kernel holds for a client that does not read


class Site:
    def __init__(self):
        self.refusals = Refusals(time.monotonic, ())
        self.asked, self.may_answer = asyncio.Event(), asyncio.Event()
        self.writers = []

    async def answer(self, request):
        self.asked.set()
        if request.path == "/slow":
            await self.may_answer.wait()
        return server.Response(200, LARGE if request.path == "/large" else b"fine")

    async def send(self, data, tls=None):
        reader, writer = await asyncio.open_connection(*self.address, ssl=tls)
        self.writers.append(writer)
        writer.write(data)
        return reader

    async def counts(self, **expected):
        while self.refusals.counts.total() < sum(expected.values()):
            await asyncio.sleep(0.01)
        assert self.refusals.counts == expected


def run(scenario, tls=None):
    async def main():
        site = Site()
        with bind(TcpAddress("127.0.0.1", 0)) as listener:
            site.address = listener.getsockname()
            web = server.WebServer(site.answer, WebConfig(tls), site.refusals)
            serving = asyncio.create_task(web.serve(listener))
            try:
                await asyncio.wait_for(scenario(site), 30)
            finally:
                serving.cancel()
                for writer in site.writers:
                    writer.transport.abort()
                await asyncio.wait([serving])

    asyncio.run(main())


@pytest.fixture(params=["plain", "tls"])
def contexts(request):
    """The server's and the client's."""
    if request.param == "plain":
        return None, None
    authority = trustme.CA()
    serving, asking = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(asking)
    return serving, asking


@pytest.mark.parametrize(
    ("data", "constant", "reason"),
    [
        (b"GET / HT", "REQUEST_SECONDS", "request_timeout"),
        (GET % b"/", "IDLE_SECONDS", "idle_timeout"),
        (GET % b"/large" * 2, "RESPONSE_SECONDS", "response_timeout"),
        (b"GET /" + b"x" * 30_000, None, "request_too_large"),
        (b"\0\r\n\r\n", None, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.islower() else "",
)
@pytest.mark.slow
def test_a_client_past_a_limit_is_closed_and_counted(monkeypatch, contexts, data, constant, reason):
    if constant:
        monkeypatch.setattr(server, constant, 0.5)

    async def scenario(site):
        reader = await site.send(data, contexts[1])
        await site.counts(**{reason: 1})
        with contextlib.suppress(ConnectionError):
            await reader.read()

    run(scenario, contexts[0])


def test_a_handshake_that_stalls_is_closed_and_counted(monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.1)

    async def scenario(site):
        assert await (await site.send(b"\x16\x03")).read() == b""
        await site.counts(handshake_timeout=1)

    run(scenario, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))


def test_new_connections_do_not_push_out_a_scrape_in_progress(monkeypatch):
    monkeypatch.setattr(server, "MAX_CLIENTS", 4)

    async def scenario(site):
        scrape = await site.send(GET % b"/slow")
        await site.asked.wait()
        for _ in range(9):
            await site.send(b"")
        await site.counts(too_many_clients=6)
        site.may_answer.set()
        assert await scrape.readline() == b"HTTP/1.1 200 OK\r\n"

    run(scenario)


def test_responses_that_nobody_reads_cannot_fill_the_memory():
    async def scenario(site):
        for _ in range(7):
            await site.send(GET % b"/large")
        await site.counts(too_much_unread=2)

    run(scenario)


def test_a_timing_connection_must_show_its_token_in_time(monkeypatch):
    monkeypatch.setattr(connection, "TOKEN_SECONDS", 0)
    node = Node()

    async def main():
        connections = connection.Connections(node.engine)
        (prompt, first), (silent, second) = socket.socketpair(), socket.socketpair()
        with prompt, silent:
            prompt.sendall(lines(hello(token="t")))
            for stream in (first, second):
                connections.adopt(stream, token="t")
            silent.setblocking(False)
            assert b"hello_timeout" in await asyncio.get_running_loop().sock_recv(silent, 999)
            assert (node.scrape().value("rank_up"), node.refused) == (1, {"hello_timeout": 1})
            connections.close()

    asyncio.run(asyncio.wait_for(main(), 30))

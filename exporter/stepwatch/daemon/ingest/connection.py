"""One timing socket."""

import asyncio
import contextlib
import logging
import resource
import select
import socket
import time
from collections.abc import Callable, Iterator

import msgspec

from stepwatch.daemon.ingest.turns import SLICE_SECONDS, Turns
from stepwatch.engine import Engine, Peer
from stepwatch.engine.state.quota import RESERVE_SHARE, Quota
from stepwatch.runs.exit_status import ExitWatch, bye_for, peer_of
from stepwatch.wire.lines import encode
from stepwatch.wire.messages import Bye, RefusedError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 4096
OTHER_FILES = 384  # for HTTP clients, samplers and configs
MAX_UNFINISHED_BYTES = 32 << 20  # in lines that have no newline yet
SHORT_LINE_BYTES = READ_BYTES = 4096
TOKEN_SECONDS = 10.0
EXIT_POLL_SECONDS = 0.04
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Connections:
    """What all timing sockets share."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.turns = Turns()
        self.unfinished = Quota(MAX_UNFINISHED_BYTES)
        self._quota = Quota(_claim_files())
        self._open: dict[Connection, None] = {}  # oldest first

    def __iter__(self) -> Iterator["Connection"]:
        return iter(self._open)

    def adopt(self, stream: socket.socket, token: str | None = None, job: str | None = None) -> "Connection":
        """At the limit, the oldest with no rank makes way, a large sender's first. It may be this one."""
        try:
            newcomer = Connection(self, stream, token, job)
        except OSError:  # it has gone already
            stream.close()
            raise
        sender = newcomer.sender
        is_past_limit = not self._quota.admits(sender)
        self._open[newcomer] = None
        self._quota.add(sender)
        self.turns.watch(newcomer)
        if is_past_limit:
            strangers = [each for each in self._open if not each.conversation.has_rank]
            stranger = next(
                (each for each in strangers if not self._quota.is_small(each.sender)), strangers[0]
            )
            stranger.refuse("too_many_connections", f"a daemon holds {self._quota.limit} connections")
        return newcomer

    def release(self, connection: "Connection") -> None:
        del self._open[connection]
        self._quota.add(connection.sender, -1)
        self.turns.forget(connection)

    def close(self) -> None:
        for connection in list(self._open):
            connection.hang_up()


class Connection:
    def __init__(
        self, shared: Connections, stream: socket.socket, token: str | None, job: str | None
    ) -> None:
        stream.setblocking(False)
        if stream.family == socket.AF_UNIX:
            (self.pid, user), host = peer_of(stream), None
        else:
            self.pid, user, host = 0, None, stream.getpeername()[0]
            _notice_dead_hosts(stream)
        peer = Peer(user, self.hang_up, host, self._catch_up, keeps_name=job is not None)
        self.conversation = shared.engine.connect(peer, token, job)
        self.sender, self.descriptor, self.cost = peer.sender, stream.fileno(), SLICE_SECONDS / 2
        self.on_close: Callable[[], None] = lambda: None
        self._shared = shared
        self._stream = stream
        self._unfinished_bytes = 0
        self._token_timer: asyncio.TimerHandle | None = None
        if token is not None:
            self._token_timer = asyncio.get_running_loop().call_later(TOKEN_SECONDS, self._require_token)

    @property
    def has_backlog(self) -> bool:
        return self.descriptor >= 0 and bool(self.conversation.backlog)

    def read(self, until: float) -> None:
        """To the end of what has arrived, or until that moment."""
        while self.descriptor >= 0:
            try:
                data = b"" if self.has_backlog else self._stream.recv(READ_BYTES)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data and not self.has_backlog:
                self.conversation.finish()
                self._follow_to_its_end(ExitWatch(self._stream) if self.pid else None)
                break
            if refusal := self.conversation.receive(data, until):
                self._explain(refusal)
            elif time.monotonic() >= until:
                break
        if self.descriptor >= 0:
            if reply := self.conversation.reply():
                with contextlib.suppress(OSError):  # a trainer that does not read does without
                    self._stream.send(reply)
            self._count_unfinished(self.conversation.unfinished_bytes)

    def refuse(self, reason: str, detail: str) -> None:
        refusal = RefusedError(reason, detail)
        self._shared.engine.refusals.note(refusal, self.sender)
        self._explain(refusal)

    def hang_up(self) -> None:
        if self.descriptor < 0:
            return
        self._shared.release(self)
        self.descriptor = -1
        self._stream.close()
        self._count_unfinished(0)
        if self._token_timer:
            self._token_timer.cancel()
        self.conversation.close()
        self.on_close()

    def _follow_to_its_end(self, watch: ExitWatch | None) -> None:
        """A rank with no monitor cannot tell of the signal that killed it, but the kernel may."""
        if self.descriptor >= 0 and watch and self.conversation.has_had_rank:
            if watch.is_pending():
                self._shared.turns.forget(self)
                asyncio.get_running_loop().call_later(EXIT_POLL_SECONDS, self._follow_to_its_end, watch)
                return
            if keys := bye_for(watch.status):
                self.conversation.note_exit(msgspec.convert(keys, Bye))
        self.hang_up()

    def _catch_up(self) -> None:
        if self.descriptor >= 0:
            poll = select.poll()
            poll.register(self.descriptor, getattr(select, "POLLRDHUP", select.POLLHUP))
            if poll.poll(0):  # its other end has closed
                self._shared.turns.catch_up(self)

    def _explain(self, refusal: RefusedError) -> None:
        with contextlib.suppress(OSError):
            self._stream.send(encode({"type": "refused", "reason": refusal.reason, "detail": str(refusal)}))
        self.hang_up()

    def _count_unfinished(self, held: int) -> None:
        if not (more := max(0, held - SHORT_LINE_BYTES) - self._unfinished_bytes):
            return
        if more > 0 and not self._shared.unfinished.admits(self.sender, more):
            self.refuse("too_many_long_lines", f"unfinished lines may hold {MAX_UNFINISHED_BYTES >> 20} MiB")
        else:
            self._unfinished_bytes += more
            self._shared.unfinished.add(self.sender, more)

    def _require_token(self) -> None:
        if not self.conversation.has_rank:
            self.read(time.monotonic() + SLICE_SECONDS)  # the daemon itself may have been paused
        if self.descriptor >= 0 and not self.conversation.has_rank:
            self.refuse("hello_timeout", f"a hello with the token must come within {TOKEN_SECONDS:g} s")


def _claim_files() -> int:
    """Raises the limit on open files, and returns how many connections fit in it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 3 * MAX_CONNECTIONS  # dialling takes some too
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_CONNECTIONS
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    fitting = int(max(files - OTHER_FILES, files // 2) / (1 + RESERVE_SHARE))
    if fitting < MAX_CONNECTIONS:
        log.warning("the limit of %d open files leaves room for %d timing connections", files, fitting)
    return min(fitting, MAX_CONNECTIONS)


def _notice_dead_hosts(stream: socket.socket) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

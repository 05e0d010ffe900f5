"""What one connection's lines mean for the job state. No I/O."""

import hashlib
import hmac
import math
import weakref
from collections.abc import Callable

from msgspec import json, structs

from stepwatch.engine.ending import Ending
from stepwatch.engine.refusals import Refusals
from stepwatch.engine.state.description import take_description
from stepwatch.engine.state.job import Job
from stepwatch.engine.state.rank import Peer, Rank
from stepwatch.engine.state.registry import Member, Registry
from stepwatch.engine.state.trials import REST, split_name
from stepwatch.wire.lines import LineSplitter
from stepwatch.wire.messages import Bye, Device, Frame, Heartbeat, Hello, Message, RefusedError, Step, decode

FATAL_REASONS = frozenset({"unauthorized", "superseded", "too_many_jobs", "too_many_ranks"})


class Conversation:
    def __init__(
        self,
        registry: Registry,
        refusals: Refusals,
        before_restart: Callable[[Job], None],
        peer: Peer,
        token: str | None = None,
        job: str | None = None,
    ) -> None:
        """A hello must carry `token`, if given. `job` names the job whose socket the daemon dialled."""
        self._registry = registry
        self._refusals = refusals
        self._before_restart = before_restart
        self._peer = peer
        self._token = token
        self._dialled_job = job
        self._splitter = LineSplitter()
        self._member: Member | None = None
        self._unsure_bye: Bye | None = None  # until the exit status follows, or the connection closes
        # Its process may yet die of something else. An open connection must not keep a forgotten rank.
        self._ended: tuple[weakref.ref[Rank], Ending | None] | None = None
        self._is_closed = self._is_many_trials = False
        self._has_greeted = False  # with the last line
        self._wants_books = self._are_books_due = False
        self.backlog = b""  # whole lines, for the next call

    @property
    def has_rank(self) -> bool:
        return self._member is not None

    @property
    def job(self) -> str | None:
        return self._member.job.name if self._member else None

    @property
    def has_had_rank(self) -> bool:
        return self.has_rank or self._ended is not None

    @property
    def silent_seconds(self) -> float:
        """Since its rank last sent anything; 0 with no rank."""
        if self._member is None:
            return 0.0
        return self._registry.clock.now() - self._member.rank.heard_at

    @property
    def unfinished_bytes(self) -> int:
        return len(self._splitter)

    def receive(self, data: bytes, until: float = math.inf) -> RefusedError | None:
        """Returns any reason to hang up. A hello is slow, so one that ends after `until` ends the call."""
        clock = self._registry.clock
        now, timestamp = clock.now(), clock.timestamp()
        lines = iter(self.backlog.split(b"\n") + self._splitter.feed(data))
        self.backlog = b""
        for line in lines:
            if not line or line.isspace():
                continue
            try:
                self._apply(decode(line), now, timestamp)
            except RefusedError as refusal:
                self._note(refusal)
                if refusal.reason in FATAL_REASONS or (self._token is not None and self._member is None):
                    return refusal
            if self._has_greeted:
                self._has_greeted = False
                if clock.now() >= until:
                    self.backlog = b"\n".join(lines)
        return None

    def apply(self, message: Message) -> None:
        """Takes a message that is already decoded, and may change it. A refusal is counted, not raised."""
        clock = self._registry.clock
        try:
            self._apply(message, clock.now(), clock.timestamp())
        except RefusedError as refusal:
            self._note(refusal)

    def reply(self) -> bytes:
        """A line for the trainer after each heartbeat or hang, if it keeps a copy of its books."""
        is_due, self._are_books_due = self._are_books_due, False
        if not is_due or self._member is None or self._member.rank.may_be_new_run:
            return b""
        return json.encode({"type": "books", "books": self._member.rank.ledger.books}) + b"\n"

    def note_process(self, is_stopped: bool) -> None:
        """What the operating system says of a silent rank's process."""
        if (member := self._member) is None:
            return
        rank, now = member.rank, self._registry.clock.now()
        if is_stopped != rank.is_stopped and rank.heartbeat.phase != "suspended":
            member.job.timekeeper.look(rank, now)
            rank.set_pause("suspended" if is_stopped else None, now, is_stopped)

    def note_exit(self, bye: Bye) -> None:
        """What the operating system says of the sender. A plain exit may be a relay's, and tells nothing."""
        if (self.has_had_rank and bye.crash) or (self._member and (self._unsure_bye or bye.signal)):
            self.apply(bye)

    def finish(self) -> None:
        """The last line may lack its newline. If the sender died in the middle of it, it is malformed."""
        self.receive(self._splitter.finish() + b"\n")

    def close(self) -> None:
        self._is_closed = True
        self._splitter.finish()
        self._leave(self._unsure_bye)

    def _apply(self, message: Message, now: float, timestamp: float) -> None:
        member = self._member
        if not self._registry.config.show_stacks and isinstance(message, Hello | Heartbeat | Bye):
            _forget_places(message)
        if isinstance(message, Hello):
            self._greet(message)
        elif member is None and self._ended and _is_from_outside(message):
            rank, ending = self._ended[0](), self._ended[1]
            if (
                isinstance(message, Bye)
                and ending
                and rank
                and rank.own_ending is ending
                and not ending.has_error
            ):
                self._registry.amend_ending(rank, message)
        elif self._token is not None and member is None:
            raise RefusedError("unauthorized", "this address needs a hello with the token")
        elif isinstance(message, Device):
            gpu = message.gpu or (member and member.rank.gpu)
            if not gpu:
                raise RefusedError("missing_key", "a device message needs `gpu`, unless the hello gave one")
            self._registry.report_device(gpu, message.sample(), self._peer)
        elif member is None:
            raise RefusedError("no_hello", "a connection starts with a hello")
        elif member.rank.peer is not self._peer:
            raise RefusedError("superseded", "this attempt has connected again since")
        elif isinstance(message, Step):
            if self._is_many_trials:
                message.step = None
            hang = member.job.timekeeper.hang_in(member.rank, message, now)
            rank, window_seconds = member.rank, self._registry.config.window_seconds
            run_number = rank.run_number
            refusal = rank.add(message, now, timestamp, window_seconds, self._fits, hang)
            member.job.observe(message)
            self._are_books_due |= bool(hang) and self._wants_books
            if rank.run_number != run_number:
                self._registry.forget_earlier_run(member)
            if refusal:
                raise refusal
        elif isinstance(message, Heartbeat):
            member.job.timekeeper.look(member.rank, now)
            refusal = member.rank.beat(message, now, self._registry.config.window_seconds, self._fits)
            member.job.timekeeper.hear(member.rank, now)
            self._are_books_due = self._wants_books
            if refusal:
                raise refusal
        elif message.exit_unknown:
            self._unsure_bye = message
        else:
            self._leave(self._unsure_bye.completed_by(message) if self._unsure_bye else message)

    def _greet(self, hello: Hello) -> None:
        self._has_greeted = True
        if self._token is not None:
            _admit(hello, self._token)
        hello.job = self._dialled_job or hello.job
        before = self._member
        if before and hello.trial and split_name(before.job.config.name)[0] == hello.job:
            hello.job = before.job.config.name
        if before and (before.job.config.name, before.rank.number) != (hello.job, hello.rank):
            self._leave(Bye())
        if self._member is None:
            # A restarted rank must not pass for a second job because its predecessor's end is still unread.
            for rival in self._registry.rivals(hello, self._peer):
                rival.catch_up()
            hello.job = self._registry.trial_name(hello, self._peer)
        if self._is_closed:
            raise RefusedError("superseded", "this attempt has connected again since")
        self._is_many_trials = split_name(hello.job)[1] == REST
        if self._is_many_trials:  # no one model's keys or step numbers fit them all
            hello.description = None
            if hello.totals:
                hello.totals.step = None
        description, too_large = take_description(hello)
        if restarted := self._registry.restarted_by(hello, self._peer):
            self._before_restart(restarted)
        member = self._registry.join(hello, description, self._peer)
        if member is not self._member:
            self._leave(Bye())
        self._member = member
        clock, run_number = self._registry.clock, member.rank.run_number
        self._wants_books = hello.books is not None
        if member.rank.is_restarted_by(hello):
            member.job.timekeeper.settle(member.rank, clock.now())
        refusal = member.rank.greet(hello, self._peer, clock.now(), clock.timestamp(), self._fits)
        self._registry.charge(member)
        if member.rank.run_number != run_number:
            self._registry.forget_earlier_run(member)
        if refusal := refusal or too_large:
            raise refusal

    def _fits(self) -> bool:
        return self._member is not None and self._registry.fits(self._member)

    def _leave(self, bye: Bye | None) -> None:
        if self._member and self._member.rank.peer is self._peer:
            self._registry.leave(self._member, bye)
            self._ended = weakref.ref(self._member.rank), self._member.rank.own_ending
        self._member = self._unsure_bye = None

    def _note(self, refusal: RefusedError) -> None:
        member = self._member
        sender = f"job {member.job.name!r} rank {member.rank.number}" if member else self._peer.sender
        self._refusals.note(refusal, sender)


def _admit(hello: Hello, secret: str) -> None:
    """With the daemon's own token, a sender is believed. With a namespace's, its jobs are in that one."""
    given = (hello.token or "").encode()
    if hmac.compare_digest(given, secret.encode()):
        return
    namespace = (hello.token or "").partition(":")[0]
    digest = hashlib.sha256(f"{namespace}:{secret}".encode()).hexdigest()
    if not namespace or not hmac.compare_digest(given, f"{namespace}:{digest}".encode()):
        raise RefusedError("unauthorized", "the token is missing or wrong")
    hello.namespace, hello.slurm_job = namespace, None  # a Slurm job's name has no namespace in it


def _is_from_outside(message: Message) -> bool:
    """What a monitor says for a rank that has died."""
    return isinstance(message, Bye) or (isinstance(message, Heartbeat) and bool(message.last))


def _forget_places(message: Hello | Heartbeat | Bye) -> None:
    if isinstance(message, Hello):
        if setup := message.setup:
            places = (key for key, value in structs.asdict(setup).items() if isinstance(value, Frame))
            message.setup = structs.replace(setup, **dict.fromkeys(places))
        return
    message.stack = None
    for group in message.groups or ():
        group.calls = group.calls and [structs.replace(call, site=None) for call in group.calls]
    if isinstance(message, Heartbeat):
        message.workers = message.profile = None
        for link in message.links or ():
            link.site = None

"""Where a rank's time went, from its launch to its end. Each second is booked once, and no sum falls."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.state.step_totals import COMPUTE_PHASES, FLOP_COUNTS, StepTotals, counted_flop
from stepwatch.engine.state.waiting import Blame, Waiting
from stepwatch.model.flop import TokenCost
from stepwatch.model.mesh import Mesh
from stepwatch.model.rehearsed import RehearsedStep
from stepwatch.wire.messages import Amount, Count, Label

PRODUCTIVE = "productive"
_ACCOUNTS = {
    **dict.fromkeys(COMPUTE_PHASES, PRODUCTIVE),
    "data": "input",
    **{
        phase: phase for phase in ("communication", "checkpoint", "evaluation", "gc", "compile", "generation")
    },
}
# Each starts at 0, so that Prometheus sees the first increase.
LOSSES = (
    "input",
    "communication",
    "straggler",
    "checkpoint",
    "evaluation",
    "gc",
    "hang",
    "restart",
    "redone",
    "other",
)
# Few jobs have these, or have them only once, so each takes a series only when it has cost time.
RARE_LOSSES = tuple(
    dict.fromkeys(
        each
        for each in ("startup", "compile", "generation", *(row.account for row in CAUSES.values()))
        if each and each not in LOSSES
    )
)
_KNOWN = frozenset((PRODUCTIVE, *LOSSES, *RARE_LOSSES))
Sums = Annotated[dict[Label, Amount], Meta(max_length=32)]


def account_of(phase: str) -> str:
    return _ACCOUNTS.get(phase, "other")


class MfuBasis(NamedTuple):
    token_cost: TokenCost | None
    mesh: Mesh
    peak_flops: float
    rehearsed: RehearsedStep | None = None

    def flop_of(self, counts: Mapping[str, float], steps: float) -> float | None:
        """This rank's share: by the job keys, or else as the trainer counted it, or else as rehearsed."""
        paired, fed = counts.get("paired_tokens"), counts.get("tokens", 0) + counts.get("positions", 0)
        row_length = counts.get("token_pairs", 0) / paired if paired else None
        if self.token_cost and fed and (flop := self.token_cost.of_rank(self.mesh, fed, row_length)):
            return flop
        if (flop := counted_flop(counts, steps)) is None and self.rehearsed and steps:
            return self.rehearsed.flop_of(steps, counts.get("tokens", 0))
        return flop


@dataclass(frozen=True)
class Totals:
    """The times are unknown until a step names its compute phases, or the rank hangs before its first."""

    wall_seconds: float | None = None
    productive_seconds: float | None = None
    lost_seconds: Mapping[str, float] = field(default_factory=dict)
    model_flop: float | None = None
    peak_flop: float | None = None  # what the GPU could have done in the same time
    energy_joules: float | None = None
    # By account, with the seconds moved that were booked before their cause was known, as no counter can.
    corrected: Mapping[str, float] = field(default_factory=dict)
    redone_steps: int = 0


class Books(Struct, omit_defaults=True):
    """All that a ledger remembers. A trainer keeps a copy, and hands it to a daemon that has restarted."""

    seconds: Sums = {}
    corrections: Sums = {}  # what each account has gained, once a cause became known
    refunds: Sums = {}  # and what it has given up
    unscored_wall: Amount = 0.0  # start-up, warm-up and teardown, which goodput leaves out
    unscored_productive: Amount = 0.0
    flop: tuple[Amount, Amount] | None = None
    energy: tuple[Amount, Amount] | None = None  # joules, and the seconds that they were metered over
    last_step: Count = 0
    redo_until: Count = 0
    redone_steps: Count = 0
    # Of this attempt:
    earlier_seconds: Amount = 0.0  # from the run's start to its own
    booked: Sums = {}  # its records' sums by account, and their steps and tokens
    booked_until: Amount = 0.0
    set_aside: Sums = {}  # by phase: standstills, which were taken out of its records
    open: Sums = {}  # booked for the time since its last record, which the next may yet claim
    lead_in: Amount | None = None  # the seconds before its first step


class TimeLedger:
    def __init__(self) -> None:
        self.mfu_basis: MfuBasis | None = None
        self.books = Books()
        self._waiting = Waiting()
        self._wasted: defaultdict[str, float] = defaultdict(float)  # compute that is yet to be booked
        self._has_graphs = False

    def restore(self, copy: object) -> None:
        """A copy that this release cannot read is left, as the trainer's totals still tell the most."""
        with contextlib.suppress(msgspec.ValidationError):
            books = msgspec.convert(copy, Books)
            if _KNOWN.issuperset([*books.seconds, *books.corrections, *books.refunds, *books.open]):
                self.books = books

    @property
    def wall_seconds(self) -> float:
        return sum(self.books.seconds.values())

    def totals(self) -> Totals:
        books = self.books
        (model_flop, peak_flop), joules = books.flop or (None, None), books.energy and books.energy[0]
        productive = books.seconds.get(PRODUCTIVE, 0.0)
        corrected = self._corrected()
        if not (
            corrected.get(PRODUCTIVE)
            or productive
            or (corrected.get("hang") and not books.booked.get("steps"))
        ):
            return Totals(None, None, {}, model_flop, peak_flop, joules, {}, books.redone_steps)
        lost = {cause: books.seconds.get(cause, 0.0) for cause in LOSSES}
        lost |= {cause: seconds for cause in RARE_LOSSES if (seconds := books.seconds.get(cause))}
        if self._has_graphs and not lost["communication"] and not lost["straggler"]:
            del lost["communication"], lost["straggler"]  # a wait inside a graph is unknown, not 0
        corrected = dict.fromkeys((PRODUCTIVE, *lost), 0.0) | {
            k: each for k, each in corrected.items() if each
        }
        return Totals(
            self.wall_seconds, productive, lost, model_flop, peak_flop, joules, corrected, books.redone_steps
        )

    @property
    def mean_watts(self) -> float | None:
        joules, seconds = self.books.energy or (0.0, 0.0)
        return joules / seconds if joules and seconds else None

    def training_seconds(self, with_warm_up: bool = False) -> float:
        """From the first step to the last."""
        books, seconds = self.books, self._corrected()
        wall = sum(seconds.values()) - seconds.get("startup", 0.0) - books.open.get("other", 0.0)
        return wall if with_warm_up else wall - books.unscored_wall

    def goodput(self, with_warm_up: bool) -> float | None:
        """From the first step to the last, so hangs, restarts and redone steps count against it."""
        books, seconds = self.books, self._corrected()
        if not books.seconds.get(PRODUCTIVE):
            return None
        productive = seconds[PRODUCTIVE] - (0.0 if with_warm_up else books.unscored_productive)
        wall = self.training_seconds(with_warm_up)
        return min(1.0, max(0.0, productive / wall)) if wall > 0 else None

    def add_energy(self, watts: float, seconds: float) -> None:
        joules, metered = self.books.energy or (0.0, 0.0)
        self.books.energy = joules + watts * seconds, metered + seconds

    def add_wasted(self, account: str, seconds: float) -> None:
        self._wasted[account] += seconds

    def blame(self, blame: Blame | None) -> None:
        for account, seconds in self._waiting.blame(blame).items():
            self._correct("communication", account, seconds)

    # The time that is in no record

    def uncovered(self, age: float, attempt: StepTotals) -> float:
        """Of a run that began `age` seconds ago. Below 0 if its first record came late."""
        books = self.books
        settled = self.wall_seconds - sum(books.open.values())
        unsettled = attempt.seconds - sum(books.booked.get(account, 0.0) for account in _KNOWN)
        return age - settled - unsettled

    def book_lead_in(self, seconds: float, account: str) -> None:
        self.books.lead_in = seconds
        self._book(account, max(0.0, seconds))

    def book_open(self, wanted: Mapping[str, float]) -> None:
        """The time since the last record, by account, as far as it is known now."""
        held = self.books.open
        for account, seconds in wanted.items():
            for spare in [each for each in held if each != account]:
                moved = min(seconds - held.get(account, 0.0), held[spare] - wanted.get(spare, 0.0))
                if moved > 0:
                    self._correct(spare, account, moved)
                    held[spare], held[account] = held[spare] - moved, held.get(account, 0.0) + moved
            if (more := seconds - held.get(account, 0.0)) > 0:
                self._book(account, more)
                held[account] = seconds

    def close_open(self, account: str, seconds: float, rest_phase: str) -> None:
        """That much was a standstill. What else was booked ahead is in the records, mostly in that phase."""
        self.book_open({account: seconds})
        held, self.books.open = self.books.open, {}
        for booked_as, each in held.items():
            self.return_to_records(booked_as, rest_phase, each - seconds * (booked_as == account))

    def return_to_records(self, booked_as: str, phase: str, seconds: float) -> None:
        if seconds > 0:
            is_wait = phase == "communication"
            parts = self._waiting.split(seconds, 1, seconds) if is_wait else {account_of(phase): seconds}
            for account, part in parts.items():
                self._correct(booked_as, account, part)
            _add(self.books.booked, account_of(phase), seconds)

    def set_aside(self, parts: Mapping[str, float], sign: int = 1) -> None:
        for phase, seconds in parts.items():
            self.books.set_aside[phase] = max(0.0, self.books.set_aside.get(phase, 0.0) + sign * seconds)

    def start_again(self, age: float) -> None:
        """A new attempt has begun, that long after the run. The gap is booked with its lead-in."""
        books = self.books
        self._correct("other", "restart", books.open.get("other", 0.0))
        books.earlier_seconds, books.redo_until = max(0.0, age), max(books.redo_until, books.last_step)
        books.booked, books.set_aside, books.open, books.booked_until, books.lead_in = {}, {}, {}, 0.0, None
        self._waiting = Waiting()

    # The records

    def settle(self, attempt: StepTotals, warm_up: StepTotals, step_number: int | None) -> None:
        """Books what the attempt has reported since the last call. `warm_up` is its first part."""
        books = self.books
        if warm_up.seconds > books.booked_until:
            number = None if step_number is None else step_number - attempt.steps + warm_up.steps
            booked = self._settle(warm_up, number, {})
            books.unscored_wall += sum(booked.values())
            books.unscored_productive += booked.get(PRODUCTIVE, 0.0)
        if attempt.seconds > books.booked_until or attempt.steps > books.booked.get("steps", 0):
            self._settle(attempt, step_number, self._wasted)
            self._wasted.clear()

    def _settle(
        self, attempt: StepTotals, step_number: int | None, wasted: Mapping[str, float]
    ) -> dict[str, float]:
        books = self.books
        books.booked_until = attempt.seconds
        self._has_graphs |= attempt.has_graphs
        sums = {"steps": attempt.steps, **{key: attempt.counts.get(key, 0.0) for key in FLOP_COUNTS}}
        for phase, seconds in attempt.phases_with_other().items():
            _add(sums, account_of(phase), seconds)
        _move(sums, PRODUCTIVE, "host_bound", attempt.idle_seconds)
        new = {key: max(0.0, total - books.booked.get(key, 0.0)) for key, total in sums.items()}
        for key, amount in new.items():
            _add(books.booked, key, amount)
        steps, counts = new.pop("steps"), {key: new.pop(key) for key in FLOP_COUNTS}
        basis = self.mfu_basis
        # A few steps of unknown FLOP are left out, together with their time.
        known = counts["flop_steps"] or steps
        flop = basis and basis.flop_of(counts, known)
        if flop:
            model_flop, peak_flop = books.flop or (0.0, 0.0)
            books.flop = model_flop + flop, peak_flop
        scored = 1.0
        if steps and basis and not (basis.token_cost and (counts["tokens"] or counts["positions"])):
            scored = min(1.0, known / steps) if flop else 0.0
        if steps and step_number is not None:
            books.last_step = step_number
            if redone := int(min(steps, max(0, books.redo_until - step_number + steps))):
                books.redone_steps += redone
                _move(new, PRODUCTIVE, "redone", new.get(PRODUCTIVE, 0.0) * redone / steps)
        for account, seconds in wasted.items():
            self._correct(PRODUCTIVE, account, seconds - _move(new, PRODUCTIVE, account, seconds))
        seconds = sum(new.values())
        if wait := new.pop("communication", 0.0):
            for account, part in self._waiting.split(wait, steps, seconds).items():
                _add(new, account, part)
        for account, seconds in new.items():
            self._book(account, seconds, scored)
        return new

    def _book(self, account: str, seconds: float, scored: float = 1.0) -> None:
        books = self.books
        _add(books.seconds, account, seconds)
        if self.mfu_basis and books.flop and account != "startup":
            books.flop = books.flop[0], books.flop[1] + scored * seconds * self.mfu_basis.peak_flops

    def _correct(self, booked_as: str, account: str, seconds: float) -> None:
        if seconds > 0 and (moved := min(seconds, self._corrected().get(booked_as, 0.0))) > 0:
            _add(self.books.refunds, booked_as, moved)
            _add(self.books.corrections, account, moved)

    def _corrected(self) -> dict[str, float]:
        books = self.books
        seconds = dict(books.seconds)
        for account, gained in books.corrections.items():
            _add(seconds, account, gained)
        for account, given in books.refunds.items():
            left = seconds.get(account, 0.0) - given
            seconds[account] = left if left > 1e-9 else 0.0
        return seconds


def _add(sums: dict[str, float], key: str, amount: float) -> None:
    sums[key] = sums.get(key, 0.0) + amount


def _move(seconds: dict[str, float], source: str, target: str, most: float) -> float:
    moved = min(most, seconds.get(source, 0.0))
    _add(seconds, source, -moved)
    _add(seconds, target, moved)
    return moved

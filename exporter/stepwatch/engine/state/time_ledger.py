"""Where a rank's time went over its whole life. Every second is booked once, and no sum ever falls."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.state.step_totals import COMPUTE_PHASES, TOKEN_COUNTS, StepTotals
from stepwatch.engine.state.waiting import Waiting
from stepwatch.model.flop import TokenCost
from stepwatch.model.mesh import Mesh

PRODUCTIVE = "productive"
ACCOUNTS = {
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
# Few jobs have these, so each takes a series only once it has cost time.
RARE_LOSSES = tuple(
    dict.fromkeys(
        each
        for each in ("compile", "generation", *(row.account for row in CAUSES.values()))
        if each and each not in LOSSES
    )
)


class MfuBasis(NamedTuple):
    token_cost: TokenCost
    mesh: Mesh
    peak_flops: float

    def flop_of(self, counts: Mapping[str, float]) -> float | None:
        """This rank's share. Attention follows the lengths that it saw, where the trainer tells them."""
        paired, fed = counts.get("paired_tokens"), counts.get("tokens", 0) + counts.get("positions", 0)
        row_length = counts.get("token_pairs", 0) / paired if paired else None
        return self.token_cost.of_rank(self.mesh, fed, row_length)


@dataclass(frozen=True)
class Totals:
    """The times are unknown until a step names its compute phases."""

    wall_seconds: float | None = None
    productive_seconds: float | None = None
    lost_seconds: Mapping[str, float] = field(default_factory=dict)
    model_flop: float | None = None
    peak_flop: float | None = None  # what the GPU could have done in the same time
    energy_joules: float | None = None
    # Seconds that were booked before their cause was known, by the account that has them and the right one.
    misbooked: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def corrected(self) -> tuple[float | None, dict[str, float]]:
        """The productive and the lost seconds, with those given back. A counter could not do that."""
        seconds = {PRODUCTIVE: self.productive_seconds or 0.0, **self.lost_seconds}
        for (booked, account), amount in self.misbooked.items():
            if moved := min(amount, seconds.get(booked, 0.0)):
                seconds[booked] -= moved
                seconds[account] = seconds.get(account, 0.0) + moved
        productive = seconds.pop(PRODUCTIVE)
        return self.productive_seconds and productive, seconds


class _Outage(NamedTuple):
    since: float
    was_clean: bool


class TimeLedger:
    def __init__(self) -> None:
        self.mfu_basis: MfuBasis | None = None
        self.waiting = Waiting()
        self._unseen_wait = 0.0  # in a hello's totals, and not yet booked
        # By account: compute that is yet to be booked, and what was booked as productive before.
        self._wasted: defaultdict[str, float] = defaultdict(float)
        self._early_wasted: defaultdict[str, float] = defaultdict(float)
        self._warm_up_wall = self._warm_up_productive = 0.0
        self._metered_seconds = 0.0
        self._seconds = dict.fromkeys((PRODUCTIVE, *LOSSES, *RARE_LOSSES), 0.0)
        self._flop: tuple[float, float] | None = None
        self._energy: float | None = None
        self._booked: dict[str, float] = {}  # of this attempt: by account, and steps and tokens
        self._booked_stall = 0.0  # booked already, though the record that holds it is yet to come
        self._booked_until = 0.0  # seconds into the attempt
        self._outage: _Outage | None = None
        self._last_step = self._redo_until = 0
        self._has_graphs = False

    def totals(self) -> Totals:
        model_flop, peak_flop = self._flop or (None, None)
        if not self._seconds[PRODUCTIVE]:
            return Totals(model_flop=model_flop, peak_flop=peak_flop, energy_joules=self._energy)
        lost = {cause: self._seconds[cause] for cause in LOSSES}
        lost |= {cause: seconds for cause in RARE_LOSSES if (seconds := self._seconds[cause])}
        if self._has_graphs and not lost["communication"] and not lost["straggler"]:
            del lost["communication"], lost["straggler"]  # a wait inside a graph is unknown, not 0
        misbooked = {("communication", account): each for account, each in self.waiting.early.items()}
        misbooked |= {(PRODUCTIVE, account): each for account, each in self._early_wasted.items()}
        wall = sum(self._seconds.values())
        return Totals(wall, self._seconds[PRODUCTIVE], lost, model_flop, peak_flop, self._energy, misbooked)

    @property
    def mean_watts(self) -> float | None:
        return self._energy / self._metered_seconds if self._energy and self._metered_seconds else None

    def goodput(self, with_warm_up: bool) -> float | None:
        """Over the whole run, so hangs, restarts and redone steps count against it."""
        productive, wall = self._seconds[PRODUCTIVE], sum(self._seconds.values())
        if not productive:
            return None
        productive -= sum(self._early_wasted.values())
        if not with_warm_up:
            productive, wall = productive - self._warm_up_productive, wall - self._warm_up_wall
        return min(1.0, max(0.0, productive / wall)) if wall > 0 else None

    def add_energy(self, watts: float, seconds: float) -> None:
        self._energy = (self._energy or 0.0) + watts * seconds
        self._metered_seconds += seconds

    def add_unseen_wait(self, seconds: float) -> None:
        """Totals do not tell whether it was for the network or for a straggler."""
        self._unseen_wait += seconds

    def add_wasted(self, account: str, seconds: float) -> None:
        self._wasted[account] += seconds

    def book_stall(self, seconds_so_far: float, account: str = "hang") -> None:
        self._book(account, max(0.0, seconds_so_far - self._booked_stall))
        self._booked_stall = max(self._booked_stall, seconds_so_far)

    def book_suspension(self, seconds: float) -> None:
        """The whole of a record that is in no totals. Most of it was booked while it lasted."""
        self.book_stall(seconds, "other")
        self._booked_stall = 0.0

    def interrupt(self, at: float, was_clean: bool) -> None:
        """A new attempt has begun. The gap is booked once it trains, as only then is it known to resume."""
        self._outage = self._outage or _Outage(at, was_clean)
        self._redo_until = max(self._redo_until, self._last_step)
        self._booked, self._booked_until = {}, 0.0
        self._unseen_wait = 0.0
        self.waiting.start_again()

    def settle(
        self, attempt: StepTotals, warm_up: StepTotals, step_number: int | None, trains_since: float
    ) -> None:
        """Books what the attempt has reported since the last call. `warm_up` is its first part."""
        if warm_up.seconds > self._booked_until:
            number = None if step_number is None else step_number - attempt.steps + warm_up.steps
            booked = self._settle(warm_up, number, trains_since, {})
            self._warm_up_wall += sum(booked.values())
            self._warm_up_productive += booked.get(PRODUCTIVE, 0.0)
        if attempt.seconds > self._booked_until or attempt.steps > self._booked.get("steps", 0):
            self._settle(attempt, step_number, trains_since, self._wasted)
            self._wasted.clear()

    def _settle(
        self, attempt: StepTotals, step_number: int | None, trains_since: float, wasted: Mapping[str, float]
    ) -> dict[str, float]:
        self._booked_until = attempt.seconds
        self._has_graphs |= attempt.has_graphs
        sums = {"steps": attempt.steps, **{key: attempt.counts.get(key, 0.0) for key in TOKEN_COUNTS}}
        for phase, seconds in attempt.phases_with_other().items():
            account = ACCOUNTS.get(phase, "other")
            sums[account] = sums.get(account, 0.0) + seconds
        new = {key: max(0.0, total - self._booked.get(key, 0.0)) for key, total in sums.items()}
        self._booked = {key: self._booked.get(key, 0.0) + new.get(key, 0.0) for key in {*self._booked, *new}}
        steps, counts = new.pop("steps"), {key: new.pop(key) for key in TOKEN_COUNTS}
        if self.mfu_basis and (flop := self.mfu_basis.flop_of(counts)):
            model_flop, peak_flop = self._flop or (0.0, 0.0)
            self._flop = model_flop + flop, peak_flop
        if steps and self._outage:
            self._end_outage(self._outage, (step_number or 0) - attempt.steps, trains_since)
        if any(new.values()):
            self._deduct_booked_stall(new)
        if steps and step_number is not None:
            self._last_step = step_number
            _move(
                new, PRODUCTIVE, "redone", min(1.0, max(0.0, self._redo_until - step_number + steps) / steps)
            )
        for account, seconds in wasted.items():
            self._move_wasted(new, account, seconds)
        self._attribute_wait(new, steps)
        for account, seconds in new.items():
            self._book(account, seconds)
        return new

    def _move_wasted(self, new: dict[str, float], account: str, seconds: float) -> None:
        new[account] = lost = min(seconds, new.get(PRODUCTIVE, 0.0))
        new[PRODUCTIVE] = new.get(PRODUCTIVE, 0.0) - lost
        self._early_wasted[account] = min(
            self._early_wasted[account] + seconds - lost, self._seconds[PRODUCTIVE]
        )

    def _attribute_wait(self, new: dict[str, float], steps: float) -> None:
        if unseen := min(self._unseen_wait, new.get("communication", 0.0)):
            self._unseen_wait -= unseen
            new["communication"] -= unseen
            new["other"] = new.get("other", 0.0) + unseen
        seconds = sum(new.values())
        if wait := new.pop("communication", 0.0):
            for account, part in self.waiting.split(wait, steps, seconds).items():
                new[account] = new.get(account, 0.0) + part

    def _end_outage(self, outage: _Outage, resumed_from: int, trains_since: float) -> None:
        if outage.was_clean and resumed_from <= 0:
            self._redo_until = 0  # another run of the same name
        else:
            self._book("restart", max(0.0, trains_since - outage.since - self._booked_stall))
        self._outage, self._booked_stall = None, 0.0

    def _deduct_booked_stall(self, new: dict[str, float]) -> None:
        """The stall is in the record's longest phase."""
        if self._booked_stall and not self._outage:
            longest = max(new, key=new.__getitem__)
            new[longest], self._booked_stall = max(0.0, new[longest] - self._booked_stall), 0.0

    def _book(self, account: str, seconds: float) -> None:
        self._seconds[account] += seconds
        if self.mfu_basis and self._flop:
            self._flop = self._flop[0], self._flop[1] + seconds * self.mfu_basis.peak_flops


def _move(seconds: dict[str, float], source: str, target: str, share: float) -> None:
    if share and source in seconds:
        seconds[target] = seconds[source] * share
        seconds[source] -= seconds[target]

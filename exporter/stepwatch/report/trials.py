"""Gives each file of a sweep its trial's name, as a daemon that saw every node would have."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from stepwatch.engine.ending import ExitEvidence, ending_of
from stepwatch.engine.state.trials import trial_name, trial_number
from stepwatch.wire.messages import Hello

CLOCK_TICK_SECONDS = 0.02  # of a file system, by which a start may seem to precede the end before it


class _File(Protocol):
    hello: Hello | None
    evidence: ExitEvidence
    started: float
    length: float
    is_live: bool


@dataclass
class _Sweep:
    now: float = 0.0
    trials: dict[int, dict[int, "_Seen"]] = field(default_factory=dict)


@dataclass
class _Seen:
    hello: Hello
    file: _File
    sweep: _Sweep

    @property
    def status(self) -> str:
        file = self.file
        if file.is_live or file.started + file.length > self.sweep.now + CLOCK_TICK_SECONDS:
            return "running"
        outcome = ending_of(file.evidence, file.length).outcome
        return "finished" if outcome in ("completed", "unknown") else "lost"


def name_trials(files: Iterable[_File]) -> None:
    sweeps: dict[tuple[str, str], _Sweep] = {}
    known = [(file, file.hello, file.hello.trial) for file in files if file.hello and file.hello.trial]
    for file, hello, trial in sorted(known, key=lambda each: (each[0].started, each[2].index)):
        sweep = sweeps.setdefault((hello.job, trial.sweep), _Sweep())
        sweep.now = file.started
        number = trial_number(hello, sweep.trials)
        sweep.trials.setdefault(number, {})[hello.rank] = _Seen(hello, file, sweep)
        hello.job = trial_name(hello.job, number)

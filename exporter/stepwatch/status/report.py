"""The body of `stepwatch report --json`. Keys are only ever added, None is unknown, and times are Unix."""

from msgspec import Struct

from stepwatch.status.document import EndCause, Finding, Job, Outcome, StackGroup
from stepwatch.wire.messages import Frame


class EndedFor(Struct, frozen=True):
    """The finding for which `--end-on` ended a launch, as it stood just before."""

    cause: str
    job: str
    rank: int
    host: str | None
    evidence: str
    stack: list[Frame] | None
    stacks: list[StackGroup]


class Attempt(Struct, frozen=True, kw_only=True):
    """One launch of a run's ranks."""

    started: float
    ended: float | None
    outcome: Outcome
    cause: EndCause | None
    ended_for: EndedFor | None = None
    error: str | None
    error_message: str | None
    ranks: int
    first_step: int | None  # these three need step numbers
    last_step: int | None
    redone_steps: int | None  # that an earlier attempt had done already
    gap_seconds: float | None  # until the next began


class Run(Struct, frozen=True, kw_only=True):
    """Also one entry of `stepwatch runs --json`."""

    id: str
    folder: str
    job: str | None
    started: float
    ended: float | None  # None while it runs
    duration_seconds: float
    outcome: Outcome
    cause: EndCause | None = None
    ended_for: EndedFor | None = None
    exit_code: int | None  # the command's
    ranks: int  # that have recorded, in the largest trial
    trials: int = 1  # those past the limit count as one
    failed_trials: int = 0
    attempts: list[Attempt] = []


class History(Struct, frozen=True, kw_only=True):
    """A job over the run. A list has one value for each interval, or None if no step fell in it."""

    job: str
    started: float
    interval_seconds: float
    steps: list[float]  # of the rank with the most. A step counts in part in each interval that it spans.
    step_seconds: list[float | None]  # the mean over ranks
    phase_seconds: dict[str, list[float | None]]  # of a step, the mean over ranks
    loss: list[float | None] = []  # of a step, the mean over ranks
    allocated_bytes: list[float | None]  # between steps, the most of any rank
    peak_allocated_bytes: list[float | None]
    reserved_bytes: list[float | None]
    work_seconds: dict[int, list[float | None]]  # by rank: a step, less its wait for other ranks


class Report(Struct, frozen=True, kw_only=True):
    run: Run
    findings: list[Finding]
    jobs: list[Job]  # those that have ranks
    history: list[History]
    problems: list[str]  # what could not be read, as sentences

"""A run's launches, each with its steps and its end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from stepwatch.engine.ending import Verdict
from stepwatch.engine.state.trials import REST, split_name
from stepwatch.report.files import RunFile
from stepwatch.status.report import Attempt
from stepwatch.wire.messages import Step

LAG_SECONDS = 0.5
Judge = Callable[[list[RunFile], list[RunFile]], Verdict]  # of ranks and their commands


@dataclass
class _Launch:
    started: float
    ended: float
    ranks: list[RunFile] = field(default_factory=list)
    commands: list[RunFile] = field(default_factory=list)  # that ended with it


def attempts_of(ranks: list[RunFile], commands: list[RunFile], judge: Judge) -> list[Attempt]:
    launches = _with_commands(_launches(ranks), commands)
    attempts: list[Attempt] = []
    reached = 0
    for launch, following in zip(launches, [*launches[1:], None], strict=True):
        outcome, cause, _ = judge(launch.ranks, launch.commands)
        if outcome == "running" and following:  # on a machine that we cannot see, it fell silent just now
            outcome = "lost"
        first, last = _steps(launch.ranks)
        if first == 1 and attempts and attempts[-1].outcome == "completed":
            reached = 0  # another run
        attempts.append(
            Attempt(
                started=launch.started,
                ended=None if outcome == "running" else launch.ended,
                outcome=outcome,
                cause=cause,
                ended_for=next(filter(None, (file.ended_for for file in launch.commands)), None),
                error=cause.error if cause else None,
                error_message=cause.error_message if cause else None,
                ranks=len(launch.ranks),
                first_step=first,
                last_step=last,
                redone_steps=max(0, min(reached, last) - first + 1) if first and last else None,
                gap_seconds=max(0.0, following.started - launch.ended) if following else None,
            )
        )
        reached = max(reached, last or 0)
    return attempts


def _launches(ranks: list[RunFile]) -> list[_Launch]:
    """One begins when a job's rank comes a second time, or the job comes in another size."""
    launches: list[_Launch] = []
    seen: dict[str, tuple[int | None, set[int]]] = {}  # by job, in this launch
    for file in sorted(ranks, key=lambda file: file.started):
        hello = file.hello
        assert hello
        size, numbers = seen.get(hello.job, (None, set()))
        is_again = hello.rank in numbers or (size and hello.world_size not in (None, size))
        if not launches or (is_again and split_name(hello.job)[1] != REST):
            launches.append(_Launch(file.started, file.ended))
            seen = {}
        seen.setdefault(hello.job, (hello.world_size, set()))[1].add(hello.rank)
        launches[-1].ranks.append(file)
        launches[-1].ended = max(launches[-1].ended, file.ended)
    return launches


def _with_commands(launches: list[_Launch], commands: list[RunFile]) -> list[_Launch]:
    """A command may start its ranks several times, or fail before it has started any."""
    next_starts: dict[str | None, float] = {}  # by host
    for command in sorted(commands, key=lambda file: -file.started):
        until = command.ended if command.bye else next_starts.get(command.header.host, math.inf)
        next_starts[command.header.host] = command.started
        # A command's end is noted a moment after it, by when the next may have begun.
        own = [
            each
            for each in launches
            if min(until, each.ended) - max(command.started, each.started) > LAG_SECONDS
            or any(command.started <= file.started <= until for file in each.ranks[:1])
        ]
        if not own:
            own = [_Launch(command.started, command.ended)]
            launches = sorted(launches + own, key=lambda launch: launch.started)
        own[0].started, own[-1].ended = (
            min(own[0].started, command.started),
            max(own[-1].ended, command.ended),
        )
        own[-1].commands.append(command)
    return launches


def _steps(files: list[RunFile]) -> tuple[int | None, int | None]:
    """Ranks step together, so one tells. Several jobs have no numbers in common."""
    if len({file.hello.job for file in files if file.hello}) != 1:
        return None, None
    first = last = None
    counted = 0
    for _, message in max(files, key=lambda file: file.ended).messages():
        if isinstance(message, Step) and message.steps:
            counted += message.steps
            if message.step is not None:
                first, last = first or max(1, message.step - counted + 1), message.step
    return first, last

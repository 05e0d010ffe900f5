"""When a run began and ended, and how, from the ends of its files."""

import time

from stepwatch.engine.state.byes import may_echo_a_peer
from stepwatch.report.files import RunFile, RunFolder
from stepwatch.status.report import Outcome, Run
from stepwatch.wire.limits import ENDED_BY_RAY


def run_of(folder: RunFolder) -> Run:
    files = folder.ranks + folder.commands
    ranks = latest_attempts(folder)
    started, outcome = min(file.started for file in files), _outcome(ranks, folder.commands)
    live = [file.ended + file.age for file in files if file.is_live and outcome == "running"]
    until = max([*live, *(file.ended for file in files)]) if folder.ranks or not live else time.time()
    names = [file.hello.job for file in ranks if file.hello] + [file.header.job for file in folder.commands]
    codes = [file.bye.exit_code for file in _latest_commands(folder.commands, ranks) if file.bye]
    return Run(
        id=folder.path.name,
        folder=str(folder.path),
        job=next(filter(None, names), None),
        started=started,
        ended=None if outcome == "running" else until,
        duration_seconds=max(0.0, until - started),
        outcome=outcome,
        exit_code=max((code for code in codes if code is not None), default=None),
        ranks=len(ranks),
    )


def latest_attempts(folder: RunFolder) -> list[RunFile]:
    """Without a rank that a smaller restart has dropped."""
    ordered = sorted(folder.ranks, key=lambda file: file.started)
    sizes = {file.hello.job: file.hello.world_size for file in ordered if file.hello}
    latest = {
        (hello.job, hello.rank): file
        for file in ordered
        if (hello := file.hello) and hello.rank < (sizes[hello.job] or hello.rank + 1)
    }
    return list(latest.values())


def _outcome(ranks: list[RunFile], commands: list[RunFile]) -> Outcome:
    """The first rank that did not complete decides, since its peers' ends follow from it."""
    commands = _latest_commands(commands, ranks)
    by_command = {_ending(file) for file in commands if file.bye}
    # Once one node's command has ended and no rank runs, the others are only cleaning up.
    if any(file.is_live for file in ranks + ([] if by_command else commands)):
        return "running"
    troubled = [file for file in ranks if _ending(file) not in ("completed", "unknown")]
    if by_command:  # Ray kills workers that did well, too, so its driver knows best
        troubled = [file for file in troubled if not file.bye or file.bye.signal != ENDED_BY_RAY]
    if not troubled:
        endings = by_command or set(map(_ending, ranks))
        worst_first: tuple[Outcome, ...] = ("terminated", "failed", "lost", "unknown", "completed")
        return next((each for each in worst_first if each in endings), "lost")
    first = _ending(min(troubled, key=lambda file: file.ended))
    if first == "lost" and "terminated" in by_command:
        # A launcher that is told to stop kills the ranks that do not.
        return "terminated"
    return first


def _latest_commands(commands: list[RunFile], ranks: list[RunFile]) -> list[RunFile]:
    """Without those of an earlier launch into the same folder."""
    began = min((file.started for file in ranks), default=max((file.started for file in commands), default=0))
    return [file for file in commands if not file.bye or file.ended >= began]


def _ending(file: RunFile) -> Outcome:
    if file.signal and (file.bye is None or may_echo_a_peer(file.bye, was_waiting=False)):
        return "terminated"
    if file.bye is None or file.bye.crash:
        return "lost"
    if file.bye.signal:
        return "terminated"
    if file.bye.error or file.bye.exit_code:
        return "failed"
    return "unknown" if file.bye.exit_unknown else "completed"

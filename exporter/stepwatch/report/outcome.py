"""When a run began and ended, and how, from the ends of its files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.ending import Ending, Verdict, ending_of, verdict_of
from stepwatch.engine.state.trials import split_name
from stepwatch.report.attempts import attempts_of
from stepwatch.report.files import RunFile, RunFolder
from stepwatch.status.document import Finding
from stepwatch.status.report import Run


def run_of(folder: RunFolder, findings: Sequence[Finding] = ()) -> Run:
    """With the run's `findings`, its cause may be the rank that it stood still for."""
    files = folder.ranks + folder.commands
    ranks = latest_attempts(folder)
    commands = _latest_commands(folder.commands, ranks)
    started, trials = min(file.started for file in files), _by_trial(ranks)
    outcome, cause, _ = _verdict_on_launch(findings, ranks, commands)
    live = [file.ended + file.age for file in files if file.is_live and outcome == "running"]
    until = max([*live, *(file.ended for file in files)])
    names: list[str | None] = [split_name(file.hello.job)[0] for file in ranks if file.hello]
    names += [file.header.job for file in folder.commands]
    codes = [file.bye.exit_code for file in commands if file.bye]
    attempts = attempts_of(folder.ranks, folder.commands, partial(_verdict_on_launch, findings))
    return Run(
        id=folder.path.name,
        folder=str(folder.path),
        job=next(filter(None, names), None),
        started=started,
        ended=None if outcome == "running" else until,
        duration_seconds=max(0.0, until - started),
        outcome=outcome,
        cause=cause,
        ended_for=attempts[-1].ended_for if attempts else None,
        exit_code=max((code for code in codes if code is not None), default=None),
        ranks=max(map(len, trials)),
        trials=len(trials),
        failed_trials=sum(verdict_on(each, []).outcome in ("failed", "lost") for each in trials),
        attempts=attempts,
    )


def _by_trial(ranks: list[RunFile]) -> list[list[RunFile]]:
    """The files of each trial, with the last to end last. A run that is no sweep is one."""
    trials: dict[int, list[RunFile]] = {}
    for file in ranks:
        trials.setdefault(split_name(file.hello.job)[1] if file.hello else 1, []).append(file)
    return sorted(trials.values(), key=lambda files: max(file.ended for file in files)) or [[]]


def _verdict_on_launch(findings: Sequence[Finding], ranks: list[RunFile], commands: list[RunFile]) -> Verdict:
    return verdict_on(_deciding(_by_trial(ranks), commands), commands, findings)


def _deciding(trials: list[list[RunFile]], commands: list[RunFile]) -> list[RunFile]:
    """A sweep goes on after a trial has failed. Only if the command failed too may the last be the cause."""
    if len(trials) == 1:
        return trials[0]
    live = [file for files in trials for file in files if file.is_live]
    return live or ([] if verdict_on([], commands).outcome == "completed" else trials[-1])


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


def verdict_on(ranks: list[RunFile], commands: list[RunFile], findings: Sequence[Finding] = ()) -> Verdict:
    """Of one launch's files."""
    ended_commands = [_ending(file) for file in commands if file.bye]
    # Once one node's command has ended and no rank runs, the others are only cleaning up.
    if any(file.is_live for file in ranks + ([] if ended_commands else commands)):
        return Verdict("running", None, [])
    endings = [_ending(file) for file in ranks]
    return verdict_of(endings, ended_commands, _stuck_rank(endings, findings))


def _latest_commands(commands: list[RunFile], ranks: list[RunFile]) -> list[RunFile]:
    """Without those of an earlier launch into the same folder."""
    began = min((file.started for file in ranks), default=max((file.started for file in commands), default=0))
    return [file for file in commands if not file.bye or file.ended >= began]


def _ending(file: RunFile) -> Ending:
    rank, host = (file.hello.rank, file.hello.host) if file.hello else (None, None)
    moved_at = file.started + file.evidence.moved_at
    evidence = replace(file.evidence, rank=rank, host=host, began_at=file.started, moved_at=moved_at)
    return ending_of(evidence, file.ended)


def _stuck_rank(endings: list[Ending], findings: Sequence[Finding]) -> int | None:
    """That of a stop from which the ranks never went on."""
    if not (broken := [each for each in endings if each.outcome != "completed"]):
        return None
    since, until = min(each.moved_at for each in broken), max(each.at for each in broken)
    stops = (each for each in findings if CAUSES[each.cause].is_stop)
    return next(
        (each.rank for each in stops if any(start <= until and end > since for start, end in each.episodes)),
        None,
    )

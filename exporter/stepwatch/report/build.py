"""From a run's name or folder to its report."""

import contextlib
import os
from pathlib import Path

from stepwatch.config import Config
from stepwatch.report.files import UnreadableRunError, read_folder
from stepwatch.report.history import histories
from stepwatch.report.margins import with_margins
from stepwatch.report.outcome import latest_attempts, run_of
from stepwatch.report.replay import replay
from stepwatch.report.survey import align_clocks, survey
from stepwatch.runs.folders import runs_folder
from stepwatch.status.report import Report, Run
from stepwatch.views.status import status_of


def report_of(path: Path, config: Config | None = None) -> Report:
    """Raises UnreadableRunError."""
    config, folder = config or Config(), read_folder(path)
    least_standstill = min(config.stall_after_seconds / 2, config.hang_after_seconds)
    surveys = [survey(file, least_standstill) for file in folder.ranks]
    align_clocks(folder, surveys)
    if not surveys:
        return Report(run=run_of(folder), findings=[], jobs=[], history=[], problems=folder.problems)
    latest = latest_attempts(folder)
    # While its peers run, a rank on another machine that has fallen silent may be frozen rather than gone.
    peers_run = any(file.is_live for file in latest)
    still_open = [file for file in latest if file.is_live or (peers_run and file.may_be_frozen)]
    end = max(file.ended + file.age * file.is_live for file in folder.ranks)
    status = status_of(replay(surveys, still_open, config, end).snapshot(whole_run=True))
    problems = folder.problems
    if refused := status.daemon.messages_rejected:
        problems.append(
            f"Some lines were refused: {', '.join(f'{n:,} {why}' for why, n in refused.items())}."
        )
    run, jobs = run_of(folder, status.findings), [job for job in status.jobs if job.ranks]
    if len(jobs) == 1:
        jobs = [with_margins(jobs[0], run)]
    return Report(run=run, findings=status.findings, jobs=jobs, history=histories(surveys), problems=problems)


def recorded_runs() -> tuple[list[Run], list[str]]:
    """Newest first, and why other folders are not among them."""
    runs, problems = [], []
    for path in run_folders():
        try:
            runs.append(run_of(read_folder(path, ends_only=True)))
        except UnreadableRunError as error:
            problems.append(str(error))
    return sorted(runs, key=lambda run: run.started, reverse=True), problems


def find_run(name: str | None) -> Path:
    """By its folder or its id, or else the newest. Raises UnreadableRunError."""
    runs = runs_folder(os.environ)
    if name is None:
        if newest := recorded_runs()[0][:1]:
            return Path(newest[0].folder)
        raise UnreadableRunError(f"no run is recorded in {runs}. Start one with: stepwatch run -- COMMAND")
    for path in (Path(os.path.expanduser(name)), runs / name):
        if name and os.path.exists(path):
            return Path(os.path.abspath(path))
    raise UnreadableRunError(f"{name!r} is neither a folder nor a run in {runs}. See: stepwatch runs")


def run_folders() -> list[Path]:
    runs = runs_folder(os.environ)
    try:
        with contextlib.suppress(FileNotFoundError):
            return [path for path in runs.iterdir() if path.is_dir()]
    except OSError as error:
        raise UnreadableRunError(f"cannot read {runs}: {error.strerror}") from None
    return []

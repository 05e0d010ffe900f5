"""From a run's name or folder to its report."""

import contextlib
import time
from pathlib import Path

from stepwatch.config import Config, load_config
from stepwatch.config.schema import config_with
from stepwatch.parsing.errors import ConfigError
from stepwatch.report.files import RunFolder, read_folder
from stepwatch.report.history import histories
from stepwatch.report.margins import with_margins
from stepwatch.report.outcome import latest_attempts, run_of
from stepwatch.report.replay import replay
from stepwatch.report.survey import align_clocks, survey
from stepwatch.status.report import Report
from stepwatch.views.status import status_of

PEERS_SECONDS = 3.0  # for ranks on other nodes, and those that are just being killed


def report_of(path: Path, config: Config | None = None) -> Report:
    """Raises UnreadableRunError."""
    folder = read_folder(path)
    config = config or _recorded_config(folder)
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


def final_report(path: Path, config: Config | None) -> Report:
    """As one of its commands ends. Raises UnreadableRunError."""
    deadline = time.monotonic() + PEERS_SECONDS
    while run_of(read_folder(path, ends_only=True)).outcome == "running" and time.monotonic() < deadline:
        time.sleep(0.1)
    return report_of(path, config)


def config_at(path: str | None) -> Config | None:
    """That of `stepwatch run --config`, which may have been changed or deleted since it was checked."""
    with contextlib.suppress(ConfigError):
        return load_config(Path(path)) if path else None
    return None


def _recorded_config(folder: RunFolder) -> Config:
    commands = sorted(folder.commands, key=lambda file: -file.started)
    return config_with(next(filter(None, (file.header.limits for file in commands)), {}))

"""Which run a name stands for."""

import contextlib
import os
from pathlib import Path

from stepwatch.report.files import UnreadableRunError, read_folder
from stepwatch.report.outcome import run_of
from stepwatch.runs import format
from stepwatch.runs.folders import runs_folder
from stepwatch.status.report import Run

PREVIOUS = "previous"


def recorded_runs() -> tuple[list[Run], list[str]]:
    """Newest first, and why other folders are not among them."""
    return _runs_in(run_folders())


def find_run(name: str | None) -> Path:
    """By its folder, its id or its job, or else the newest. Raises UnreadableRunError."""
    runs = runs_folder(os.environ)
    paths = (
        [path for path in (Path(os.path.expanduser(name)), runs / name) if os.path.exists(path)]
        if name
        else []
    )
    if own := next(filter(_is_run, paths), None):
        return Path(os.path.abspath(own))
    if newest := next((run for run in recorded_runs()[0] if name in (None, run.job)), None):
        return Path(newest.folder)
    if paths:  # reading it says what is wrong
        return Path(os.path.abspath(paths[0]))
    if name is None:
        raise UnreadableRunError(f"no run is recorded in {runs}. Start one with: stepwatch run -- COMMAND")
    raise UnreadableRunError(f"{name!r} is neither a folder nor a run or job in {runs}. See: stepwatch runs")


def find_other(name: str, run: Run) -> Path:
    """The run to compare `run` with. Raises UnreadableRunError."""
    if name != PREVIOUS or _is_run(Path(name)):
        return find_run(name)
    folders = set(run_folders())
    with contextlib.suppress(OSError):  # runs that were given their folders are mostly side by side
        folders |= set(filter(_is_run, Path(run.folder).parent.iterdir()))
    others = (each for each in _runs_in(sorted(folders))[0] if not os.path.samefile(each.folder, run.folder))
    if earlier := next((each for each in others if each.job == run.job and each.started < run.started), None):
        return Path(earlier.folder)
    raise UnreadableRunError(f"no run of {run.job or 'this job'} came before {run.id}. See: stepwatch runs")


def run_folders() -> list[Path]:
    runs = runs_folder(os.environ)
    try:
        with contextlib.suppress(FileNotFoundError):
            return [path for path in runs.iterdir() if path.is_dir()]
    except OSError as error:
        raise UnreadableRunError(f"cannot read {runs}: {error.strerror}") from None
    return []


def _is_run(path: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        return any(format.is_run_file(entry.name) for entry in entries)
    return False


def _runs_in(folders: list[Path]) -> tuple[list[Run], list[str]]:
    runs, problems = [], []
    for path in folders:
        try:
            runs.append(run_of(read_folder(path, ends_only=True)))
        except UnreadableRunError as error:
            problems.append(str(error))
    return sorted(runs, key=lambda run: run.started, reverse=True), problems

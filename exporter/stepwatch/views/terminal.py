"""A status for a terminal. Every string goes through `plain`, so none acts as markup or as an escape."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwatch.parsing.errors import printable
from stepwatch.status.document import Job, Rank, Status
from stepwatch.views import changes, failures, findings, jobs, summary, words
from stepwatch.views.findings import FindingGroup

_FIGURES_WIDTH = 54  # of a rank's row, without its bar, host and notes
_OWN_PHASE = ("+", "white")
_SEVERITIES = {"critical": "bold red", "warning": "bold yellow", "info": "bold cyan"}
_STATES = {"running": "green", "stalled": "red", "lost": "red", "failed": "red"}


def make_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if reconfigure := getattr(console.file, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a job's name need not fit the terminal's encoding
    return console


@contextlib.contextmanager
def refreshing(console: Console, is_kept: bool = True) -> Iterator[Callable[[RenderableType], None]]:
    """Gives a function that redraws a terminal, or that appends to a pipe or file."""
    if not console.is_terminal or console.is_dumb_terminal:
        yield lambda view: console.print(Group(view, Text()))
        return
    with Live(console=console, auto_refresh=False, transient=not is_kept) as live:
        yield lambda view: live.update(view, refresh=True)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def lines(text: str) -> RenderableType:
    return Group(*map(plain, text.splitlines()))


def view(status: Status, width: int) -> RenderableType:
    groups = findings.grouped(status.findings)
    parts: list[RenderableType] = []
    if all(group.is_past for group in groups):
        parts.append(plain(summary.why_no_findings(status), "bold"))
    parts += finding_parts(groups)
    shown = summary.shown_jobs(status)
    parts += change_parts(shown)
    parts += [plain(notice, "yellow") for notice in summary.notices(status)]
    for job in shown:
        parts += [Text(), *job_parts(job, groups, width)]
    parts += _left_out(len(status.jobs) - len(shown), "job")
    if not shown:
        parts += [Text(), plain(f"No job has reported yet. Start one with: {summary.HOW_TO_START}")]
    return Group(*parts, Text(), *_gpus(status))


def _indented(part: RenderableType) -> RenderableType:
    return Padding(part, (0, 0, 0, 2), expand=False)


def _left_out(count: int, noun: str) -> list[RenderableType]:
    return [plain(f"and {words.counted(count, 'more ' + noun)}; --json has all", "dim")] if count > 0 else []


def finding_parts(groups: list[FindingGroup]) -> Iterator[RenderableType]:
    groups = findings.across_trials(groups)
    for group in groups[: findings.MAX_GROUPS]:
        first = group.first
        yield Text.assemble(
            plain(f"{first.cause} {group.label}", "bold")
            if group.is_past
            else plain(f"{first.severity.upper()} {first.cause}", _SEVERITIES.get(first.severity, "bold")),
            plain(f" on {group.ranks} of {group.job}", "" if group.is_past else "bold"),
            plain(group.timing and f", {group.timing}", "dim"),
        )
        yield _indented(plain(words.prose(group.evidence)))
        for stack in group.stacks:
            yield _indented(plain(f"{stack.title}:", "dim"))
            yield from (_indented(_indented(plain(line, "cyan"))) for line in stack.lines)
        yield _indented(plain(words.prose(f"Next: {first.advice}")))
    yield from _left_out(len(groups) - findings.MAX_GROUPS, "finding")


def change_parts(shown: list[Job]) -> Iterator[RenderableType]:
    for job in shown:
        if job.changes:
            yield from (Text(), plain(f"What to change first in {job.name}", "bold"))
            yield from (_indented(plain(line)) for line in changes.numbered(job))


def job_parts(
    job: Job,
    groups: list[FindingGroup],
    width: int,
    most_ranks: int = jobs.MAX_RANKS,
    with_hosts: bool = False,
) -> Iterator[RenderableType]:
    state, lost = jobs.state(job), jobs.lost_line(job)
    yield Text.assemble(
        plain(job.name, "bold"),
        plain(f"  {state}", _STATES.get(state, "dim")),
        plain(f", {jobs.size(job)}", "dim"),
    )
    has_findings = any(group.first.job == job.name for group in groups)
    phases = jobs.phases_line(jobs.mean_phases(job))
    keys = " ".join(f"{key}={value}" for key, value in jobs.description(job).items())
    lines = (
        (jobs.lifetime(job), "dim"),
        (jobs.devices(job) and f"device: {jobs.devices(job)}", ""),
        (jobs.progress_line(job), ""),
        (jobs.scores_line(job), "bold"),
        (jobs.IMPLAUSIBLE_MFU if job.scores.mfu_implausible else "", "yellow"),
        (words.prose(jobs.mfu_note(job)), "dim"),
        (phases and f"a step: {phases}", ""),
        (jobs.expected_line(job) and f"expected: {jobs.expected_line(job)}", ""),
        (lost and f"time lost: {lost}", ""),
        (jobs.startup_note(job), "dim"),
        (jobs.memory_line(job), ""),
        (jobs.figures_line(job), ""),
        (jobs.rehearsal_note(job), "yellow"),
    )
    yield from (_indented(plain(line, style)) for line, style in lines if line)
    if ranks := jobs.shown_ranks(job, most_ranks):
        alarmed = {rank for name, rank, _ in findings.alarms(groups) if name == job.name}
        yield from map(_indented, _ranks(ranks, alarmed, job, width, with_hosts))
        yield from _left_out(len(job.ranks) - len(ranks), "rank")
    yield from (_indented(plain(words.prose(line))) for line in failures.of_job(job))
    # Last, as a terminal that is too short for --watch cuts the end off.
    asides = (keys and f"job keys: {keys}", jobs.WHY_COSTS_DIFFER if lost and has_findings else "")
    yield from (_indented(plain(line, "dim")) for line in asides if line)


def _ranks(
    ranks: list[Rank], alarmed: set[int], job: Job, width: int, with_hosts: bool
) -> Iterator[RenderableType]:
    phases, longest = jobs.phase_names(ranks), jobs.longest_step(ranks)
    hosts = [plain(rank.host if with_hosts and rank.host else "") for rank in ranks]
    notes = [plain(_notes(rank, job), "yellow" if rank.rank in alarmed else "") for rank in ranks]
    axes = jobs.axes(job)
    places = [plain(jobs.place(rank, axes)) for rank in ranks]
    texts_width = sum(max(map(len, column)) for column in (places, hosts, notes)) + 2 * bool(axes)
    room = width - _FIGURES_WIDTH - texts_width
    bar_width = max(10, min(48, room))
    yield _table(
        ("rank", "place", "host", "steps", "step", "by phase", "goodput", "MFU", "peak", ""),
        [
            (
                plain(str(rank.rank)),
                place,
                host,
                plain(f"{rank.steps:,}"),
                plain(words.duration(rank.scores.step_seconds)),
                _bar(rank, phases, longest, bar_width),
                plain(words.score(rank.scores.goodput)),
                plain(words.score(rank.scores.mfu) + "!" * bool(rank.scores.mfu_implausible)),
                plain(words.size(rank.memory.peak_allocated_bytes)),
                note,
            )
            for rank, place, host, note in zip(ranks, places, hosts, notes, strict=True)
        ],
        left=("place", "host", "by phase", ""),
        omitted=("steps", "goodput") if axes and room < bar_width else (),  # or every row would wrap
    )
    if phases:
        yield Text("  ").join(_cells(phase, 1) + plain(f" {phase}", "dim") for phase in phases)
    if axes:
        yield plain(jobs.place_key(axes), "dim")


def _notes(rank: Rank, job: Job) -> str:
    return ", ".join(filter(None, (*rank.causes, jobs.rank_note(rank, job))))


def _cells(phase: str, count: int) -> Text:
    letter, colour = jobs.PHASES.get(phase, _OWN_PHASE)
    return Text.assemble((letter * count, f"reverse {colour}"))


def _bar(rank: Rank, phases: list[str], longest: float, width: int) -> Text:
    bar, seconds = Text(), 0.0
    for phase in phases if 0 < longest < float("inf") else ():
        seconds += rank.phase_seconds.get(phase, 0.0)
        bar += _cells(phase, round(max(0.0, min(1.0, seconds / longest)) * width) - len(bar))
    return bar


def _gpus(status: Status) -> Iterator[RenderableType]:
    if not status.gpus:
        yield plain(summary.why_no_gpus(status), "dim")
    for gpu in status.gpus:
        source = {"replay": "replayed from a recording", "reported": "reported by a trainer"}.get(gpu.source)
        yield Text.assemble(
            plain(f"GPU {summary.gpu_name(gpu)}", "bold"),
            plain(f"  {source}" if source else "", "dim"),
            plain("".join(f"  {note}" for note in summary.gpu_notes(gpu)), "red"),
        )
        figures = words.known(
            ("utilization {}", words.percent(gpu.utilization)),
            ("SM active {}", words.percent(gpu.sm_active)),
            ("memory {}", summary.gpu_memory(gpu)),
            ("{} W", words.number(gpu.power_watts)),
            ("{} C", words.number(gpu.temperature_celsius)),
            ("bandwidth {}", summary.gpu_traffic(gpu)),
        )
        if figures:
            yield _indented(plain(figures))


def _table(
    headings: Sequence[str], rows: Sequence[Sequence[Text]], left: Sequence[str], omitted: Sequence[str]
) -> Table:
    """Leaves out a column in which nothing is known."""
    kept = [i for i in range(len(headings)) if any(row[i].plain not in ("", words.UNKNOWN) for row in rows)]
    kept = [i for i in kept if headings[i] not in omitted]
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in (headings[i] for i in kept):
        justify: JustifyMethod = "left" if heading in left else "right"
        table.add_column(
            heading, justify=justify, overflow="fold", no_wrap=heading not in ("place", "host", "")
        )
    for row in rows:
        table.add_row(*(row[i] for i in kept))
    return table

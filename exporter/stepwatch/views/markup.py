"""The templates and the style that the live page and a run's report share."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from stepwatch.parsing.errors import printable
from stepwatch.status.document import Job
from stepwatch.views import changes, failures, findings, jobs, words

OWN_PHASE_COLOURS = 4


@dataclass(frozen=True)
class Segment:
    """A part of a stacked bar, placed in percent."""

    name: str
    start: float
    width: float


def stack(values: Mapping[str, float], order: Sequence[str], scale: float) -> list[Segment]:
    segments, start = [], 0.0
    for name in order:
        if scale > 0 and (value := values.get(name)):
            width = 100 * value / scale
            segments.append(Segment(name, round(start, 2), round(width, 2)))
            start += width
    return segments


def phase_colours(phases: Sequence[str]) -> dict[str, str]:
    """A CSS class for each. A trainer's own phase names never become one."""
    own = [phase for phase in phases if phase not in jobs.PHASES]
    return {
        **{phase: phase for phase in phases},
        **{phase: f"own{number % OWN_PHASE_COLOURS}" for number, phase in enumerate(own)},
    }


def memory_rows(job: Job) -> list[tuple[str, str, float]]:
    """The known ones of a job's memory figures: a label, a CSS class and bytes."""
    peaks = [(peak, r.rank) for r in job.ranks if (peak := r.memory.peak_allocated_bytes) is not None]
    peak, rank = max(peaks, key=lambda pair: pair[0], default=(None, None))
    rows = (
        ("predicted model state", "predicted", job.prediction.model_state_bytes),
        ("predicted peak", "predicted", job.prediction.peak_allocated_bytes),
        ("actual peak" + (f", rank {rank}" if len(peaks) > 1 else ""), "actual", peak),
        ("actual peak, at least", "actual", jobs.most_memory(job, "least_peak_bytes") or None),
        ("peak while loading", "other", jobs.most_memory(job, "setup_peak_bytes") or None),
        ("reserved", "actual", jobs.most_memory(job, "reserved_bytes")),
        ("capacity", "other", jobs.capacity(job)),
    )
    return [(label, kind, count) for label, kind, count in rows if count is not None]


def anchor(job: str) -> str:
    return "job-" + quote(job, safe="", errors="replace")


def prose(text: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = enumerate(words.CODE.split(printable(text)))
    return Markup("").join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in parts)


def _as_text(value: object) -> object:
    """Control characters, such as those that reverse the text around them, are shown as escapes."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def asset(name: str) -> Markup:
    return Markup((resources.files("stepwatch.views") / "templates" / name).read_text("utf-8"))


def style(name: str) -> Markup:
    return asset("base.css") + asset(name)


def policy_hash(source: str) -> str:
    """What lets one inline style or script through a content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def templates(**names: object) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stepwatch.views"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = {helper.__name__: helper for helper in (stack, phase_colours, memory_rows, anchor, prose)}
    environment.globals.update(
        helpers, changes=changes, failures=failures, findings=findings, jobs=jobs, words=words, **names
    )
    return environment

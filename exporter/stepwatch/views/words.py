"""Figures as people read them, in a status, a finding or a plan. Each shows an unknown value as a dash."""

import functools
import itertools
import math
import re
import time
from collections.abc import Callable, Iterable

UNKNOWN = "-"
MAX_RUNS = 8
ROUGH_SECONDS = 10  # a time that is known less well than this is shown rounded
CODE = re.compile(r"`+([^`]+)`+")  # how advice, and many errors, mark a command
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)))
# By the reason for training on the CPU.
WHY_CPU = {
    "unused": "a GPU is there, but the model is not on it",
    "unreachable": "the job has a GPU, but PyTorch cannot reach it",
    "cpu_build": "the job has a GPU, but this PyTorch was built without CUDA",
    "hidden": "CUDA_VISIBLE_DEVICES hides any GPU",
    "absent": "PyTorch finds no GPU or driver",
}
Words = tuple[str, str]  # a finding's evidence and advice
Span = tuple[float, float]  # from the usual or least figure to the present or greatest


def _or_unknown(show: Callable[[float], str]) -> Callable[[float | None], str]:
    @functools.wraps(show)
    def shown(value: float | None) -> str:
        return UNKNOWN if value is None else show(value)

    return shown


@_or_unknown
def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


@_or_unknown
def percent(ratio: float) -> str:
    return "<1%" if 0 < ratio < 0.005 else f"{ratio:.0%}" if ratio < 1000 else f"{ratio * 100:.3g}%"


@_or_unknown
def score(ratio: float) -> str:
    return f"{ratio:.1%}" if ratio < 10 else percent(ratio)


@_or_unknown
def size(count: float) -> str:
    if count >= 1e21:  # a trainer's mistake, which need not fill the line
        return f"{count / 1e9:.3g} GB"
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} bytes"


@_or_unknown
def duration(seconds: float) -> str:
    for unit, scale, digits in (("days", 86400, 1), ("h", 3600, 1), ("min", 60, 0)):
        if seconds >= 2 * scale:
            return f"{number(round(seconds / scale, digits))} {unit}"
    return f"{number(seconds)} s" if seconds >= 0.9995 else f"{number(seconds * 1000)} ms"


@_or_unknown
def age(seconds: float) -> str:
    """A span that nobody needs to a fraction of a second."""
    return f"{seconds:.0f} s" if seconds < 120 else duration(seconds)


def moment(unix_time: float | None, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    try:
        return UNKNOWN if unix_time is None else time.strftime(form, time.localtime(unix_time))
    except (OverflowError, OSError, ValueError):
        return UNKNOWN


def period(start: float, end: float | None) -> str:
    """Gives the day and the zone once, if both ends share them."""
    first = moment(start)
    if end is None:
        return f"from {first}"
    last, day = moment(end), first.partition(" ")[0] + " "
    if last.startswith(day):
        first, last = first.removesuffix(" " + last.rpartition(" ")[2]), last.removeprefix(day)
    return f"from {first} to {last}"


def round_seconds(least: float) -> int:
    """The shortest span that clocks are read in, of at least that length."""
    return next((each for each in _ROUND_SECONDS if each >= least), 86400 * math.ceil(least / 86400))


def rough_period(start: float, end: float | None, precision: float) -> str:
    """Rounded to what is known, if that is less than the seconds."""
    if precision < ROUGH_SECONDS:
        return period(start, end)
    unit = round_seconds(precision)
    rounded = [at and round((at + utc_offset(at)) / unit) * unit - utc_offset(at) for at in (start, end)]
    text = period(rounded[0] or start, rounded[1])
    text = re.sub(r"(\d\d:\d\d):00", r"\1", text) if unit >= 60 else text
    return f"{text} (to within {age(unit)})"


def utc_offset(unix_time: float) -> int:
    """Of the local zone, in seconds."""
    try:
        return time.localtime(unix_time).tm_gmtoff
    except (OverflowError, OSError, ValueError):
        return 0


def setting(value: object) -> str:
    """A job key's value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return ", ".join(map(setting, value)) if isinstance(value, list | tuple) else str(value)


def known(*figures: tuple[str, str]) -> str:
    """Fills each form with its figure, and leaves out those that are unknown."""
    return ", ".join(form.format(value) for form, value in figures if value != UNKNOWN)


def prose(text: str) -> str:
    """For a terminal, which has no type for code."""
    return CODE.sub(r"'\1'", text)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rank_list(numbers: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    ordered = sorted(numbers)
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:MAX_RUNS])
    more = sum(map(len, runs[MAX_RUNS:]))
    return f"rank{'s' * (len(ordered) > 1)} {text}" + (f" and {more:,} more" if more else "")


def few_ranks(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    if len(ordered) > 4:
        return f"{len(ordered)} ranks"
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(map(str, ordered))}"


def reasons(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)).replace("_", " ")

"""The words of a finding's evidence."""

from collections.abc import Iterable

from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.time_by_line import site_in
from stepwatch.wire.frames import LIBRARY, OWN, origin_of, short_path
from stepwatch.wire.messages import Frame, Stack


def place(rank: Rank) -> str:
    phase = rank.phase
    return (f", in {phase}" if phase else "") + f", after step {rank.step_number or rank.attempt.steps}"


def at(site: Frame | None) -> str:
    return f" at {short_path(site.file)}:{site.line}" if site else ""


def where(stack: Stack) -> str:
    return f", in {function(stack)}" if stack else ""


def function(stack: Stack) -> str:
    """The script's own, and the library's that it has called, which may say more."""
    site = site_in(stack)
    name = "the script" if site.function == "<module>" else site.function
    inside = [
        frame for frame in stack[len(stack) - stack[::-1].index(site) :] if origin_of(frame.file) == LIBRARY
    ]
    more = (
        f" (inside {inside[-1].function}{at(inside[-1])})" if inside and origin_of(site.file) == OWN else ""
    )
    return f"{name}{at(site)}{more}"


def ranks(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    if len(ordered) > 4:
        return f"{len(ordered)} ranks"
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(map(str, ordered))}"


def reasons(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)).replace("_", " ")

"""How every view shows a finding's stacks."""

from typing import NamedTuple

from stepwatch.status.document import Finding, StackGroup
from stepwatch.views import words
from stepwatch.wire.frames import LIBRARY, OWN, innermost_caller, origin_of, short_path
from stepwatch.wire.messages import Frame, Stack, site_in

MOST_OWN_FRAMES = 6


class ShownStack(NamedTuple):
    title: str
    lines: list[str]  # the script's own frames, the innermost first
    whole: list[str]  # every frame with its full path, the innermost last


def shown_stacks(first: Finding, findings: list[Finding]) -> list[ShownStack]:
    """`first` is the one of `findings` whose evidence is shown."""
    groups = next((finding.stacks for finding in findings if finding.stacks), [])
    stacks = [(_title(group), group.stack) for group in groups] or [(f"Rank {first.rank}", first.stack or [])]
    return [_shown(title, stack) for title, stack in stacks if stack]


def _title(group: StackGroup) -> str:
    ranks = words.rank_list(group.ranks)
    who = f"A loader worker of {ranks}" if group.is_worker else ranks.capitalize()
    if group.pid is None:
        return who
    host = f" on {group.host}" if group.host else ""
    return f"{who}, {'such as ' * (len(group.ranks) > 1)}process {group.pid}{host}"


def _shown(title: str, stack: list[Frame]) -> ShownStack:
    nearest = min(origin_of(frame.file) for frame in stack)
    own = [frame for frame in reversed(stack) if origin_of(frame.file) == nearest]
    lines = [_line(own[0]) + ("" if own[0] is stack[-1] else f", inside {_line(stack[-1])}")]
    lines += [f"called from {_line(frame)}" for frame in own[1:MOST_OWN_FRAMES]]
    whole = [f"{frame.file}:{frame.line} in {frame.function}" for frame in stack]
    return ShownStack(title, lines, whole)


def _line(frame: Frame) -> str:
    return f"{short_path(frame.file)}:{frame.line} in {frame.function}"


def place_of(stack: Stack) -> str:
    frame = innermost_caller(stack, lambda frame: frame.file)
    return _line(frame) if frame else "no line of Python"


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

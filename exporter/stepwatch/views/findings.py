"""What every view says about findings, so that no two can disagree."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stepwatch.engine.state.trials import split_name
from stepwatch.status.document import APART_SECONDS, Finding
from stepwatch.views import words
from stepwatch.views.stacks import ShownStack, shown_stacks

MAX_GROUPS = 64


@dataclass(frozen=True)
class FindingGroup:
    """One cause in one job at one time, on one rank or many, or in several trials of a sweep."""

    findings: list[Finding]
    is_past: bool

    @property
    def first(self) -> Finding:
        """The one to read: the rank with the least time left, or else the first to be affected."""
        return min(
            self.findings,
            key=lambda f: (f.follows_another, f.seconds_left is None, f.seconds_left, -f.held_seconds),
        )

    @property
    def ranks(self) -> str:
        return words.rank_list({finding.rank for finding in self.findings})

    @property
    def trials(self) -> int:
        return len({finding.job for finding in self.findings})

    @property
    def job(self) -> str:
        name = self.first.job
        return name if self.trials == 1 else f"{self.trials:,} trials of {split_name(name)[0]}"

    @property
    def label(self) -> str:
        if not self.is_past:
            return self.first.severity
        return {"critical": "was critical", "warning": "was a warning"}.get(self.first.severity, "was found")

    @property
    def _precision(self) -> float:
        return max(finding.precision_seconds for finding in self.findings)

    @property
    def held(self) -> str:
        seconds = max(finding.held_seconds for finding in self.findings)
        if self._precision >= words.ROUGH_SECONDS:
            unit = words.round_seconds(self._precision)
            seconds = unit * round(seconds / unit) or seconds
        if not self.is_past:
            left = self.first.seconds_left
            return f"for {words.age(seconds)}" + ("" if left is None else f", {words.age(left)} left")
        times = len(self.first.episodes)
        # A rank's death is a moment, and has no length.
        return (
            f"lasted {words.age(seconds)}" + f" in {times:,} episodes" * (times > 1) if seconds >= 1 else ""
        )

    @property
    def timing(self) -> str:
        if not self.is_past:
            return self.held
        start = min(finding.started for finding in self.findings)
        ends = [finding.ended for finding in self.findings if finding.ended is not None]
        if not self.held:
            return f"at {words.moment(start)}"
        return f"{self.held}, {words.rough_period(start, max(ends, default=None), self._precision)}"

    @property
    def stacks(self) -> list[ShownStack]:
        return shown_stacks(self.first, self.findings)

    @property
    def evidence_differs(self) -> bool:
        return any(finding.evidence != self.findings[0].evidence for finding in self.findings)

    @property
    def evidence(self) -> str:
        """The rules speak in the present, so a past finding says that it quotes them."""
        first = self.first
        if self.trials > 1:
            return f"In trial {split_name(first.job)[1]}: {first.evidence}"
        if self.is_past:
            return f"At the time{f', on rank {first.rank}' * self.evidence_differs}: {first.evidence}"
        return f"Rank {first.rank}: {first.evidence}" if self.evidence_differs else first.evidence


def grouped(findings: Iterable[Finding], all_past: bool = False) -> list[FindingGroup]:
    """In the document's order."""
    groups: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.job, finding.cause, all_past or not finding.active), []).append(finding)
    return [
        FindingGroup(together, is_past)
        for (_, _, is_past), members in groups.items()
        for together in (_by_time(members) if is_past else [members])
    ]


def _by_time(findings: list[Finding]) -> list[list[Finding]]:
    """The earliest first. Within each, the order stays."""
    numbers: dict[int, int] = {}
    first, until, number = None, 0.0, 0
    for place, each in sorted(enumerate(findings), key=lambda pair: pair[1].started):
        if first is None or not _goes_with(each, first, until):
            first, until, number = each, 0.0, number + 1
        numbers[place], until = number, max(until, each.episodes[-1][1])
    parts: list[list[Finding]] = [[] for _ in range(number)]
    for place, each in enumerate(findings):
        parts[numbers[place] - 1].append(each)
    return parts


def _goes_with(finding: Finding, first: Finding, until: float) -> bool:
    if finding.cause != "straggler":
        return finding.follows_another or finding.started - until < APART_SECONDS
    # It is one rank's own fault, so two are the same only if they came and went together.
    ends = finding.episodes[-1][1], first.episodes[-1][1]
    slack = max(finding.precision_seconds + first.precision_seconds, (max(ends) - first.started) / 4)
    return finding.started - first.started <= slack and max(ends) - min(ends) <= slack


def across_trials(groups: list[FindingGroup]) -> list[FindingGroup]:
    """What slows one trial mostly slows them all, and is told once. Each failure has its own story."""
    joined: dict[tuple[str, str, str, int, bool], list[Finding]] = {}
    times: Counter[tuple[str, str, str, bool]] = Counter()  # a job's own entries stay apart
    for group in groups:
        first = group.first
        times[entry := (first.job, first.cause, group.ranks, group.is_past)] += 1
        job = first.job if first.severity == "critical" else split_name(first.job)[0]
        joined.setdefault((job, first.cause, group.ranks, times[entry], group.is_past), []).extend(
            group.findings
        )
    return [FindingGroup(members, key[-1]) for key, members in joined.items()]


def alarms(findings: Iterable[FindingGroup]) -> dict[tuple[str, int, str], str]:
    """The severity of each job, rank and cause that holds now."""
    live = (finding for group in findings if not group.is_past for finding in group.findings)
    return {(finding.job, finding.rank, finding.cause): finding.severity for finding in live}

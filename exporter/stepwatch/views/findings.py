"""What every view says about findings, so that no two can disagree."""

from collections.abc import Iterable
from dataclasses import dataclass

from stepwatch.status.document import Finding
from stepwatch.views import words
from stepwatch.views.stacks import ShownStack, shown_stacks

MAX_GROUPS = 64


@dataclass(frozen=True)
class FindingGroup:
    """One cause in one job, on one rank or many."""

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
        return words.rank_list(finding.rank for finding in self.findings)

    @property
    def label(self) -> str:
        if not self.is_past:
            return self.first.severity
        return "was critical" if self.first.severity == "critical" else f"was a {self.first.severity}"

    @property
    def held(self) -> str:
        seconds = max(finding.held_seconds for finding in self.findings)
        if not self.is_past:
            left = self.first.seconds_left
            return f"for {words.age(seconds)}" + ("" if left is None else f", {words.age(left)} left")
        times = len(self.first.episodes)
        # A rank's death is a moment, and has no length.
        return (
            f"held for {words.age(seconds)}" + f" in {times:,} spells" * (times > 1) if seconds >= 1 else ""
        )

    @property
    def timing(self) -> str:
        if not self.is_past:
            return self.held
        start = min(finding.started for finding in self.findings)
        ends = [finding.ended for finding in self.findings if finding.ended is not None]
        if not self.held:
            return f"at {words.moment(start)}"
        return f"{self.held}, {words.period(start, max(ends, default=None))}"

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
        if self.is_past:
            return f"At the time{f', on rank {first.rank}' * self.evidence_differs}: {first.evidence}"
        return f"Rank {first.rank}: {first.evidence}" if self.evidence_differs else first.evidence


def grouped(findings: Iterable[Finding], all_past: bool = False) -> list[FindingGroup]:
    """In the document's order."""
    groups: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.job, finding.cause, all_past or not finding.active), []).append(finding)
    return [FindingGroup(members, is_past) for (_, _, is_past), members in groups.items()]


def alarms(findings: Iterable[FindingGroup]) -> dict[tuple[str, int, str], str]:
    """The severity of each job, rank and cause that holds now."""
    live = (finding for group in findings if not group.is_past for finding in group.findings)
    return {(finding.job, finding.rank, finding.cause): finding.severity for finding in live}

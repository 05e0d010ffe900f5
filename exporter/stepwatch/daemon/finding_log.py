"""Logs each finding as it comes and goes."""

import logging
from collections.abc import Iterable

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.views.causes import told
from stepwatch.views.words import duration

log = logging.getLogger(__name__)

_Key = tuple[str, int, Cause]  # with the job and the rank


class FindingLog:
    def __init__(self) -> None:
        self._active: dict[_Key, float] = {}  # for how long each has held
        self._past: set[_Key] = set()

    def update(self, findings: Iterable[tuple[str, int, Finding]]) -> None:
        """Names and evidence are quoted, as they hold a trainer's text."""
        active, past = {}, set()
        for job, rank, finding in findings:
            key = job, rank, finding.cause
            if key not in self._active and (finding.is_active or key not in self._past):
                log.warning("job %r rank %d: %s found: %.1200r", *key, told(finding).evidence)
                if finding.stack:
                    frames = (
                        f"{each.file}:{each.line} in {each.function}" for each in reversed(finding.stack)
                    )
                    log.warning(
                        "job %r rank %d: %s stack, innermost first: %.3000r", *key, " < ".join(frames)
                    )
                self._active[key] = finding.held_seconds  # one found as its job ended goes at once
            if finding.is_active:
                active[key] = finding.held_seconds
            else:
                past.add(key)
        for key, held in self._active.items():
            if key not in active:
                log.info("job %r rank %d: %s ended after %s", *key, duration(held))
        self._active, self._past = active, past

"""The words of findings. Each kind of evidence has a function of its name, which takes its figures."""

import logging
from typing import NamedTuple

from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.views.causes import idle, memory, mistakes, resources, speed, stops
from stepwatch.views.stacks import function

log = logging.getLogger(__name__)

WORDS = vars(idle) | vars(memory) | vars(mistakes) | vars(resources) | vars(speed) | vars(stops)
_failed_kinds: set[str] = set()


class Told(NamedTuple):
    """Sentences, which may quote a trainer's text."""

    evidence: str
    advice: str


def told(finding: Finding) -> Told:
    kind, figures = finding.evidence
    try:
        evidence, advice = WORDS[kind](**figures)
    except Exception:  # as a rule fails alone, so do its words
        if kind not in _failed_kinds:
            _failed_kinds.add(kind)
            log.exception("the words for %s failed; further failures are not logged", kind)
        return Told("Its figures could not be put into words.", "Report this as a fault of stepwatch.")
    if line := finding.hot_line:
        form = "Its loader workers spend {:.0%} of their time" if line.in_workers else "{:.0%} of its time is"
        evidence += f" {form.format(line.share)} in {function(finding.stack)}."
    return Told(evidence, advice)

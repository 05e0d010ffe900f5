"""The table of causes, the rules and the words fit together."""

import ast
import inspect
from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

from stepwatch.engine import diagnosis
from stepwatch.engine.causes import CAUSES, Row
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.rules import JOB_RULES, RANK_RULES
from stepwatch.views import causes
from tests.support.simulation import Simulation, on_ranks

RUN_ORDER = [*JOB_RULES, *RANK_RULES]


def test_each_cause_has_one_rule():
    assert sorted(RUN_ORDER) == sorted(CAUSES)


@pytest.mark.parametrize("cause", CAUSES)
def test_a_row_names_only_causes_and_is_hidden_only_by_rules_that_run_before_it(cause):
    row = CAUSES[cause]
    assert {*row.hidden_while, *(row.alert.muted_by if row.alert else ()), row.becomes} <= {*CAUSES, None}
    assert set(row.hidden_by) <= set(RUN_ORDER[: RUN_ORDER.index(cause)])


def test_all_evidence_has_words_that_take_its_figures():
    files = Path(diagnosis.__file__).parent.rglob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "evidence"]
    assert len(calls) >= len(CAUSES)
    for call in calls:
        words, names = inspect.signature(causes.WORDS[call.args[0].value]), [k.arg for k in call.keywords]
        bind = words.bind_partial if None in names else words.bind  # None stands for **figures
        bind(**dict.fromkeys(filter(None, names)))


def test_a_new_cause_is_a_row_a_rule_and_its_words(monkeypatch):
    def rule(facts, job):
        return Finding("new", evidence("new", rank=facts.rank.number))

    monkeypatch.setitem(CAUSES, "new", Row(hidden_by=("straggler",)))
    monkeypatch.setitem(RANK_RULES, "new", rule)
    monkeypatch.setitem(causes.WORDS, "new", lambda rank: (f"It is rank {rank}.", "Do nothing."))
    findings = Simulation().train(60, on_ranks(1, forward=0.6)).node.status().findings
    assert [(f.cause, f.rank) for f in findings if f.active] == [("new", 0), ("straggler", 1)]
    assert (findings[0].evidence, findings[0].severity) == ("It is rank 0.", "warning")


def test_a_rule_cannot_change_its_facts(monkeypatch):
    seen = []
    monkeypatch.setitem(RANK_RULES, "throttled", lambda *both: seen.extend(both))
    Simulation().train(2)
    for facts in seen[0], seen[1]:
        with pytest.raises(FrozenInstanceError):
            facts.found = {}


def test_words_that_fail_are_logged_once_and_leave_the_finding(monkeypatch, caplog):
    monkeypatch.setitem(causes.WORDS, "input_bound", lambda **_: 1 / 0)
    findings = Simulation().train(30, on_ranks(data=0.3)).node.status().findings
    assert [(f.cause, "could not be put into words" in f.evidence) for f in findings] == [
        ("input_bound", True)
    ] * 2
    assert len(caplog.records) == 1

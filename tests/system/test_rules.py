"""The rule files in prometheus/, under the real promtool."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.support.programs import ROOT, require_program

FOLDER = ROOT / "prometheus"
CASE_FILES = sorted((FOLDER / "tests").glob("*.yml"))


def read_all(paths, key):
    return [each for path in paths for each in yaml.safe_load(path.read_text())[key]]


RULES = [rule for group in read_all((FOLDER / "rules").glob("*.yml"), "groups") for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
RECORDS = {rule["record"] for rule in RULES if "record" in rule}


def promtool(*arguments):
    done = subprocess.run([require_program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_config_loads_every_rule():
    output = promtool("check", "config", "--lint-fatal", FOLDER / "prometheus.yml")
    assert sum(map(int, re.findall(r"(\d+) rules found", output))) == len(RULES)


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_the_cases_pass(path):
    promtool("test", "rules", path)


def test_every_rule_has_a_case_with_a_result_and_one_without():
    with_result, without = set(), set()
    for case in read_all(CASE_FILES, "tests"):
        for check in case.get("alert_rule_test", ()):
            (with_result if check.get("exp_alerts") else without).add(check["alertname"])
        for check in case.get("promql_expr_test", ()):
            samples = check.get("exp_samples", ())
            text = " ".join([check["expr"], *(sample["labels"] for sample in samples)])
            (with_result if samples else without).update(re.findall(r"[\w:]+", text))
    names = {*ALERTS, *RECORDS}
    assert (names - with_result, names - without) == (set(), set())


def test_every_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^### (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert rule["annotations"]["runbook_url"] == f"{{{{ $externalURL }}}}/user/runbook.md#{name.lower()}"


def test_the_generated_files_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, "-m", "prometheus.generator", tmp_path], cwd=ROOT, check=True)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    committed = {name: (FOLDER / "rules" / name).read_text() for name in ("job-alerts.yml", "verdicts.yml")}
    assert written == committed, "run `make rules`"


def test_every_recorded_series_is_documented():
    documented = re.findall(r"`(\w+:\w+:\w+)`", (ROOT / "docs/prometheus.md").read_text())
    assert set(documented) == RECORDS


def test_the_rules_read_only_series_that_exist():
    """promtool cannot tell: its cases make up their own input."""
    exported = set(re.findall(r"`(stepwatch_\w+)`", (ROOT / "docs/metrics.md").read_text()))
    read = set(re.findall(r"[\w:]*stepwatch_[\w:]+", str(RULES).replace("\\n", " ")))
    assert {re.sub(r"_(sum|count)$", "", name) for name in read - RECORDS} - exported == set()


def test_the_rules_are_within_mimirs_default_limits():
    groups = read_all((FOLDER / "rules").glob("*.yml"), "groups")
    assert (len(groups) <= 70, max(len(group["rules"]) for group in groups) <= 20) == (True, True)

import contextlib

from pytest import approx

from tests.faults.scenarios import release, start_scenario
from tests.support.programs import ROOT
from tests.support.prometheus import Prometheus
from tests.support.torch_jobs import torchrun_on_nodes
from tests.support.trial import QUICK_VERDICTS, Trial
from tests.support.waiting import wait_for

JOB = "straggler_then_hang"


def test_the_shipped_rules_name_the_straggler_and_then_the_hung_rank(make_daemon, folder):
    nodes = [make_daemon(QUICK_VERDICTS).start() for _ in range(2)]
    instances = [f"127.0.0.1:{node.port}" for node in nodes]
    rule_files = sorted((ROOT / "prometheus/rules").glob("*.yml"))
    with contextlib.ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus(folder, [n.port for n in nodes], rule_files))
        trials = zip((stack.enter_context(Trial(node)) for node in nodes), torchrun_on_nodes(2), strict=True)
        release(folder, [start_scenario(*each, JOB, folder) for each in trials], ranks=2)

        def named(query):
            return {(row["cause"], row["rank"], row["instance"]) for row, _ in prometheus.query(query)}

        def wait_until(query):
            return wait_for(lambda: prometheus.query(query), 60, lambda: [n.scrape().text for n in nodes])

        # These two series come from comparing the nodes, so no daemon's own finding can stand in for them.
        ((straggler, excess),) = wait_until("rank:stepwatch_straggler_seconds:excess")
        assert (straggler["rank"], excess) == ("1", approx(0.15, abs=0.05))
        wait_until("min(stepwatch_steps_total) >= 25")
        wait_until("training_job:stepwatch_ranks_reporting:ratio == 1")
        assert prometheus.value("training_job:stepwatch_step_duration_seconds:mean5m") > 0.3
        assert 0 < prometheus.value("training_job:stepwatch_goodput:ratio_rate5m") < 1

        (folder / "hang").touch()
        ((hung, _),) = wait_until("rank:stepwatch_collectives_behind:max > 0")
        assert hung["rank"] == "0"
        wait_until('ALERTS{alertname="StepwatchHang"} and on () min(stepwatch_rank_stalled_seconds) > 7')

        at_fault = {("straggler", "1", instances[1]), ("hang", "0", instances[0])}
        assert named("last_over_time(rank_cause:stepwatch_finding:merged[1h])") == at_fault
        assert named('last_over_time(ALERTS{alertname=~"Stepwatch(Hang|Straggler)"}[1h])') == at_fault
        assert named("last_over_time(stepwatch_finding[1h])") <= at_fault
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}
        assert "Evaluating rule failed" not in (folder / "prometheus.log").read_text()

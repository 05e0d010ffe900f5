"""Every query, on a real Prometheus that scrapes real daemons."""

import math
import re
import tempfile
import time
from pathlib import Path

import pytest
from pytest import approx

from tests.grafana.cluster import GIB, LLAMA, PEAK_BYTES, STEP_SECONDS, TOKENS, cluster, node_exporter
from tests.support import infiniband
from tests.support.dashboards import NAMES, load, panels, queries
from tests.support.programs import ROOT, require_program
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

RULES = [ROOT / f"prometheus/rules/{name}.yml" for name in ("scores", "verdicts", "teams")]
SPAN = 5


class Viewer:
    """Looks at the dashboards as of one moment, so that every test sees the same data."""

    def __init__(self, prometheus, nodes, end):
        self.prometheus, (self.a, self.b) = prometheus, nodes
        self.end = end

    def queries(self, name, **chosen):
        chosen = {"training_job": LLAMA, "instance": self.a.instance, "idle_for": "2s", **chosen}
        return queries(name, self.end, SPAN, scrape_interval=1, **chosen)

    def raw(self, expression):
        rows = self.prometheus.api("query", query=expression, time=self.end)["result"]
        return [float(row["value"][1]) for row in rows]

    def series(self, name, title, key="A", **chosen):
        (query,) = (q for q in self.queries(name, **chosen) if (q.title, q.key) == (title, key))
        return query.run(self.prometheus)

    def last(self, name, title, *labels, key="A", **chosen):
        """A panel's newest values by the given labels, which must tell its series apart."""
        rows = self.series(name, title, key, **chosen)
        found = {" ".join(row.get(label, "-") for label in labels): values[-1] for row, values in rows}
        assert len(found) == len(rows)
        return found if labels else found.get("")

    def unanswered(self, name, **chosen):
        def answers(query):
            rows = query.run(self.prometheus)
            return rows and (query.title[0] == "$" or all(math.isfinite(v) for _, vs in rows for v in vs))

        return [(query.title, query.key) for query in self.queries(name, **chosen) if not answers(query)]


def settled_moment(with_rules, without):
    """A time just past, if the faults show by then and no scrape before it failed, as on a busy machine."""
    end = int(time.time()) - 1.5  # off the whole seconds at which subqueries are evaluated
    scraped = f"count(min_over_time(up[{SPAN + 2}s]) == 1 and up offset {SPAN + 1}s) == 3"
    shown = (
        "count(rank_cause:stepwatch_finding:merged) == 4 and count(stepwatch_gpu_up == 0) == 1"
        " and count(stepwatch_gpu_holder_info offset 2s) == 4"
        " and count(gpu:stepwatch_straggled_jobs:count7d)"
        " and count(team:stepwatch_gpus_productive:sum offset 2s)"
    )
    checks = (with_rules, scraped), (without, scraped), (with_rules, shown)
    return all(server.api("query", query=query, time=end)["result"] for server, query in checks) and end


@pytest.fixture(scope="module")
def viewers():
    """On a Prometheus with the rules, and on one without."""
    require_program("cc")
    with (
        tempfile.TemporaryDirectory(prefix="sw") as path,
        cluster(Path(path)) as nodes,
        node_exporter() as exporter_port,
    ):
        ports = [exporter_port, *(node.daemon.port for node in nodes)]
        impatient = Path(path, "slow-gpus.yml")
        impatient.write_text((ROOT / "prometheus/rules/slow-gpus.yml").read_text().replace(" 2m", " 1s"))
        with (
            Prometheus(nodes[0].daemon.folder, ports, [*RULES, impatient]) as with_rules,
            Prometheus(nodes[1].daemon.folder, ports) as without,
        ):
            end = wait_for(lambda: settled_moment(with_rules, without), 120)
            yield Viewer(with_rules, nodes, end), Viewer(without, nodes, end)


@pytest.fixture
def view(viewers):
    return viewers[0]


@pytest.mark.parametrize("name", NAMES)
def test_every_query_returns_numbers(view, name):
    assert view.unanswered(name) == []


@pytest.mark.parametrize("name", ["job", "node"])
def test_an_unknown_job_or_node_shows_nothing(view, name):
    drawn = [(query.title, query.key) for query in view.queries(name) if query.title[0] != "$"]
    assert view.unanswered(name, training_job="llama.*", instance="127.*") == drawn


@pytest.mark.parametrize("name", NAMES)
def test_without_the_rules_only_panels_that_say_so_are_empty(viewers, name):
    need_rules = {p["title"] for p in panels(load(name)) if "Needs the recording rules" in p["description"]}
    assert {title for title, _ in viewers[1].unanswered(name)} == need_rules


@pytest.mark.parametrize("name", NAMES)
def test_legends_and_columns_name_labels_that_the_queries_return(view, name):
    for panel in panels(load(name)):
        returned = {t["refId"]: view.series(name, panel["title"], t["refId"]) for t in panel["targets"]}
        for target in panel["targets"]:
            if "legendFormat" in target:
                labels = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
                legends = [tuple(row[label] for label in labels) for row, _ in returned[target["refId"]]]
                assert len(set(legends)) == len(legends), panel["title"]
        if panel["type"] == "table":
            columns = panel["transformations"][-1]["options"]["renameByName"]
            labels = {label for rows in returned.values() for row, _ in rows for label in row}
            missing = {column for column in columns if not column.startswith("Value")} - labels
            assert missing <= {"slurm_job", "user", "account"}, panel["title"]  # that job's GPU is not idle


def test_the_variables_list_jobs_and_nodes(view):
    assert view.series("job", "$training_job") == [LLAMA, "piped", "starved-4242"]
    assert set(view.series("node", "$instance")) == {view.a.instance, view.b.instance}


def test_both_dashboards_say_what_to_change_first(view):
    title, starved = "What to change first", {"training_job": "starved-4242"}
    assert view.last("job", title, "cause", **starved) == {"input_bound": 1}
    assert view.last("job", title, "cause", key="B", **starved) == {"input_bound": approx(0.6, abs=0.02)}
    assert view.last("fleet", title, "training_job", "cause")["starved-4242 input_bound"] == approx(
        1.2, abs=0.05
    )


def test_the_fleet_ranks_jobs_and_lists_findings(view):
    assert [view.last("fleet", title) for title in ("GPUs up", "GPUs down", "Running jobs")] == [9, 1, 3]
    assert view.last("fleet", "Lowest MFU", "training_job") == approx(
        {LLAMA: 0.4, "piped": 0.3, "starved-4242": 0.1}, rel=0.15
    )
    assert view.last("fleet", "Lowest goodput", "training_job", key="B") == {
        LLAMA: 4,
        "piped": 2,
        "starved-4242": 2,
    }
    findings = view.last("fleet", "Open findings", "training_job", "cause")
    assert findings == {f"{LLAMA} straggler": 1, "piped stage_imbalance": 1, "starved-4242 input_bound": 2}


def test_gpu_hours_add_up_the_history(view):
    hours = view.last("fleet", "GPU-hours by cause", "cause")
    query, last = "sum(training_job:stepwatch_productive_seconds:rate5m)", int(view.end)
    answers = (view.prometheus.api("query", query=query, time=last - ago)["result"] for ago in range(SPAN))
    assert hours["productive"] * 3600 == approx(
        sum(float(row["value"][1]) for rows in answers for row in rows)
    )
    lost = view.last("fleet", "GPU-hours by job", "training_job")
    assert sum(lost.values()) == approx(sum(hours.values()) - hours["productive"])


def test_idle_gpus_are_listed_with_each_holder_and_counted_once(view):
    assert view.last("fleet", "GPUs held but idle", "instance", "device", "holder_pod") == {
        f"{view.a.instance} GPU 2 notebook-1": 5 * GIB,
        f"{view.a.instance} GPU 2 notebook-2": 5 * GIB,
        f"{view.b.instance} GPU 2 -": 3 * GIB,
        f"{view.b.instance} GPU 3 forgotten": 0,
    }
    assert view.last("fleet", "Held but idle") == 3
    assert view.last("fleet", "Held but idle", idle_for="15m") is None


def test_faulty_gpus_are_listed_with_each_problem(view):
    assert set(view.last("fleet", "Faulty GPUs", "instance", "device", "reason")) == {
        f"{view.a.instance} GPU 2 needs_recovery",
        f"{view.a.instance} GPU 2 uncorrected_ecc",
        f"{view.b.instance} GPU 5 not_answering",
    }
    assert view.last("fleet", "GPUs that straggled", "instance", "device") == {f"{view.b.instance} GPU 1": 1}


def test_teams_hold_each_gpu_once_whether_or_not_they_report(view):
    def gpus(key):
        return {team: 3600 * h / SPAN for team, h in view.last("fleet", title, "team", key=key).items()}

    title = "GPU-hours by team"
    assert view.last("fleet", "GPUs held by team", "team") == {"lab": 2, "vision": 1, "(no team)": 4}
    held, busy, reporting, productive = map(gpus, "ABCD")
    assert held["lab"] == approx(2, rel=0.25)
    assert (busy["lab"], busy["vision"]) == (0, approx(held["vision"]))
    assert set(productive) == {"vision", "(no team)"}
    assert productive["vision"] / reporting["vision"] == approx(0.4, rel=0.25)


def test_infiniband_joins_on_the_host_and_counts_it_once(view):
    assert view.last("node", "InfiniBand ports", "device") == {"mlx5_0": 1, "mlx5_1": 1}
    assert view.last("node", "InfiniBand errors", "device", "error") == approx(
        {"mlx5_0 symbol error": 1}, rel=0.3
    )
    sent, received, capacity = (view.last("job", "InfiniBand traffic", key=key) for key in "ABC")
    assert (sent, received) == approx(
        (2 * infiniband.SENT_A_SECOND, 2 * infiniband.RECEIVED_A_SECOND), rel=0.3
    )
    assert capacity == 2 * infiniband.RATE


def test_the_job_shows_what_its_ranks_sent(view):
    assert (view.last("job", "Ranks connected"), view.last("job", "Ranks missing")) == (4, 0)
    assert view.last("job", "Tokens a second, all ranks") == approx(4 * TOKENS / STEP_SECONDS, rel=0.15)
    assert view.last("job", "Samples a second, all ranks") == approx(4 * 2 / STEP_SECONDS, rel=0.15)
    phases = view.last("job", "Step time by phase", "phase")
    assert (sum(phases.values()), phases["forward"]) == approx((STEP_SECONDS, 0.04))
    assert view.last("job", "Collective bus bandwidth", "op") == approx({"all_gather": 4e9 / 0.05 * 3 / 4})
    memory = "Tensor memory: predicted and actual"
    (predicted,) = view.raw("max(stepwatch_memory_predicted_peak_bytes)")
    assert sum(view.last("job", memory, "component").values()) == approx(predicted)
    assert view.last("job", memory, key="B") == PEAK_BYTES


def test_the_straggler_stands_out_and_the_moved_rank_counts_once(view):
    assert sorted(view.raw('stepwatch_memory_peak_allocated_bytes{rank="2"}')) == [PEAK_BYTES, 2 * PEAK_BYTES]
    assert view.last("job", "Own work by rank", "rank") == approx({"0": 1, "1": 1, "2": 1, "3": 195 / 140})
    assert view.last("job", "Slowest ranks", "rank", key="B") == approx(
        {"0": 0.06, "1": 0.06, "2": 0.06, "3": 0.005}
    )
    assert view.last("job", "Open findings", "cause", "rank", "instance") == {
        f"straggler 3 {view.b.instance}": 1
    }
    ranks = view.last("node", "Ranks", "device", "training_job", "rank")
    assert set(ranks) == {
        f"GPU 0 {LLAMA} 0",
        f"GPU 1 {LLAMA} 1",
        "GPU 3 starved-4242 0",
        "GPU 3 starved-4242 1",
    }


def test_a_pipeline_shows_its_stages_and_counts_its_tokens_once(view):
    def last(*panel, **keys):
        return view.last("job", *panel, training_job="piped", **keys)

    assert last("Tokens a second, all ranks") == approx(TOKENS / STEP_SECONDS, rel=0.15)
    assert last("Own work by stage", "stage") == approx({"0": 0.14, "1": 0.195})
    assert last("Stages", "stage", key="C") == approx({"0": 0.06, "1": 0.005})
    assert last("Stages", "stage", key="D") == approx({"0": 0.3, "1": 0.3}, rel=0.15)
    assert last("Own work by rank", "rank") == approx({"0": 1, "1": 1})
    assert last("Open findings", "cause", "rank") == {"stage_imbalance 1": 1}
    assert view.last("job", "Stages", "stage") == {"all": 4}


def test_the_node_shows_what_nvml_said(view):
    assert view.last("node", "Utilization", "device") == {"GPU 0": 1, "GPU 1": 1, "GPU 2": 0, "GPU 3": 1}
    assert view.last("node", "NVLink traffic", "device")["GPU 0"] == approx(4000 * 2**20)
    assert view.last("node", "Health", "device", key="H") == {"GPU 0": 0, "GPU 1": 0, "GPU 2": 0, "GPU 3": 18}
    assert view.last("node", "XID errors", "device", "xid") == {"GPU 2 31": 2}
    assert view.last("node", "XID errors", key="B") / 1000 == approx(view.end, abs=120)
    assert set(view.last("node", "Throttling", "device", "reason")) == {"GPU 2 thermal"}
    assert view.last("node", "Health", "device", key="B", instance=view.b.instance)["GPU 5"] == 0

import json
import re
from pathlib import Path

import msgspec
import pytest
from pytest import approx

from stepwatch.daemon.web.routes import VIEWS
from stepwatch.daemon.web.server import Request
from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity, GpuReading
from stepwatch.devices.replay import ReplaySource
from stepwatch.jobspec import job_from_mapping
from stepwatch.status import document
from stepwatch.views import jobs, words
from tests.planning.jobs import SFT
from tests.support.daemon import fetch, hello, step
from tests.support.node import Node
from tests.support.programs import ROOT
from tests.support.reports import KNOWN_FLOP, PHASES, dying, status_of, working
from tests.support.waiting import wait_for


def body(node, path=document.PATH):
    return VIEWS[path](node.snapshot(), Request(path, {})).body


def read(node):
    msgspec.json.decode(body(node), type=document.Status)  # as `stepwatch status` must be able to
    return json.loads(body(node))


def run(node, *ranks, steps=20):
    """Takes what `working` returns, and sends each step a second after the last."""
    links = [(node.connect(greeting), record) for greeting, record in ranks]
    for _ in range(steps):
        node.now += 1
        for link, record in links:
            link.send(record)


def test_a_finding_comes_first_and_says_what_the_metric_says(make_daemon):
    daemon = make_daemon("window_seconds: 4").start()
    daemon.send(*working(rank=3), dying("DiskFull"))
    (finding,) = wait_for(lambda: status_of(daemon)["findings"])
    assert (finding["job"], finding["rank"], finding["cause"]) == ("job", 3, "rank_lost")
    assert (finding["severity"], "DiskFull" in finding["evidence"]) == ("critical", True)
    assert finding["advice"]
    assert daemon.scrape().by("cause", "finding", rank=3) == {"rank_lost": 1}
    response = fetch(daemon.url + document.PATH)
    assert response.headers["Content-Type"] == "application/json"
    assert response.read().startswith(b'{"findings":')


def test_a_ranks_figures_are_the_metrics_and_a_job_combines_them():
    node = Node()
    run(node, *(working(rank=r, tokens=1000 + 500 * r, description=KNOWN_FLOP, world_size=8) for r in (0, 1)))
    (job,), scrape = read(node)["jobs"], node.scrape()
    for rank in job["ranks"]:
        assert rank["scores"]["mfu"] == scrape.value("mfu_ratio", rank=rank["rank"])
        assert rank["scores"]["goodput"] == scrape.value("goodput_ratio", rank=rank["rank"])
        assert rank["phase_seconds"] == approx({**PHASES, "other": 0.05})
    assert (job["state"], job["world_size"]) == ("running", 8)
    scores = [job["scores"][key] for key in ("mfu", "goodput", "tokens_per_second", "step_seconds")]
    assert scores == approx([0.5, 0.8, 2500, 1])
    assert (job["time"]["wall_seconds"], job["time"]["lost_seconds"]["input"]) == approx((40, 4))


def test_ranks_that_share_tokens_count_them_once():
    node = Node()
    run(node, *(working(rank=r, world_size=2, description={"tensor_parallel": 2}) for r in (0, 1)))
    assert read(node)["jobs"][0]["scores"]["tokens_per_second"] == approx(1000)


@pytest.mark.parametrize("in_last_stage", [1000, None])
def test_a_pipelines_tokens_count_once_whichever_stages_see_them(in_last_stage):
    node, keys = Node(), {"world_size": 2, "description": {"pipeline_parallel": 2}}
    run(node, working(rank=0, **keys), working(rank=1, tokens=in_last_stage, **keys))
    assert read(node)["jobs"][0]["scores"]["tokens_per_second"] == approx(1000)


def test_parameters_are_summed_only_once_every_stage_has_told_its_part():
    def stage(rank, parameters):
        keys = {"description": {"pipeline_parallel": 2}, "coordinates": {"pipeline": rank // 2}}
        weights = {"parameters": parameters, "trainable_parameters": parameters // 10}
        return working(rank=rank, world_size=4, stage=weights, **keys)

    node = Node()
    run(node, stage(0, 100), stage(1, 100))
    assert read(node)["jobs"][0]["description"]["parameters"] is None
    run(node, stage(2, 300))
    description = read(node)["jobs"][0]["description"]
    assert (description["parameters"], description["trainable_parameters"]) == (400, 40)


def test_a_later_stage_has_an_mfu_on_a_node_that_sees_no_tokens():
    node, keys = Node(), {"pipeline_parallel": 2, **KNOWN_FLOP}
    run(node, (hello(rank=1, world_size=2, description=keys), step(positions=1000)))
    scores = read(node)["jobs"][0]["scores"]
    assert (scores["mfu"], scores["tokens_per_second"]) == (approx(0.2), None)


def test_a_context_ranks_piece_of_a_row_attends_to_the_whole_row():
    model = {
        "model_type": "gpt2",
        "n_embd": 8,
        "n_layer": 1,
        "n_head": 1,
        "vocab_size": 8,
        "n_positions": 200,
    }
    node, keys = Node(), {"context_parallel": 2, "model_config": model, "peak_flops": 1e9}
    run(node, (hello(world_size=2, description=keys), step(tokens=100, token_pairs=100**2)))
    flop = 100 * (6 * (12 * 8 * 8 + 8 * 8) + 12 * 8 * 200)
    assert read(node)["jobs"][0]["scores"]["mfu"] == approx(flop / 1e9)


def test_jobs_are_ranked_and_an_impossible_mfu_is_flagged_but_earns_no_place():
    node = Node(jobs=(job_from_mapping({"name": "a-listed"}, Path()),))
    tokens = {"b-wrong": 5000, "c-slow": 500, "d-fast": 1000}
    busy = hello("e-no-mfu"), step(phases={"forward": 0.95})
    run(node, busy, *(working(name, tokens=count, description=KNOWN_FLOP) for name, count in tokens.items()))
    jobs = {job["name"]: job["scores"] for job in read(node)["jobs"]}
    assert list(jobs) == ["d-fast", "c-slow", "e-no-mfu", "b-wrong", "a-listed"]
    assert [scores["mfu_implausible"] for scores in jobs.values()] == [False, False, None, True, None]
    assert jobs["b-wrong"]["mfu"] == approx(2)


def test_what_nobody_reported_is_null():
    node = Node()
    node.connect(hello())
    node.devices = DeviceSnapshot(True, gpus=(GpuReading(GpuIdentity("GPU-lost"), up=False),))
    status = read(node)
    (job,), (gpu,) = status["jobs"], status["gpus"]
    (rank,) = job["ranks"]
    assert {*job["scores"].values(), *rank["scores"].values(), *rank["memory"].values()} == {None}
    assert job["world_size"] is job["time"]["productive_seconds"] is None
    assert rank["phase_seconds"] == {}
    assert {key for key, value in gpu.items() if value not in (None, {})} == {"gpu", "source", "up", "faults"}
    assert b"not answering" in body(node, "/")


def test_the_prediction_stands_beside_the_actual_peak_and_a_recording_is_labelled():
    node = Node(jobs=(job_from_mapping({"name": "job", **{k: str(v) for k, v in SFT.items()}}, Path()),))
    node.devices = DeviceSnapshot(gpus=(ReplaySource(1).reading_at(0),))
    assert read(node)["jobs"][0]["state"] == "configured"
    run(node, working(memory={"peak_allocated": 30e9}))
    (job,), (gpu,) = read(node)["jobs"], read(node)["gpus"]
    predicted = job["prediction"]["peak_allocated_bytes"]
    assert predicted == sum(job["prediction"]["components"].values())
    assert job["ranks"][0]["memory"]["prediction_ratio"] == approx(30e9 / predicted)
    assert gpu["source"] == "replay"
    page = body(node, "/").decode()
    assert all(text in page for text in (words.size(predicted), "30.0 GB", "replayed from a recording"))


def test_extreme_records_leave_both_views_whole():
    node = Node()
    huge = {"op": "all_reduce", "bytes": 1e24, "seconds": 5e-324, "group_size": 2}
    records = (
        step(0, phases={"forward": 0}, tokens=0, memory={"peak_allocated": 0}),
        step(5e-324, tokens=1e24, collectives=[huge], phases={"forward": 5e-324}),
        step(1e9, steps=2**53, tokens=1e24, memory={"peak_allocated": 1e24}),
        step(1, steps=0, phases={"checkpoint": 1}),
    )
    for number, record in enumerate(records):
        node.connect(hello(f"job{number}", description=KNOWN_FLOP), record)
    assert len(read(node)["jobs"]) == len(records)
    assert not re.search(rb"\b(nan|inf|None)\b", body(node, "/"))


def test_past_the_limit_the_page_keeps_the_rank_in_trouble():
    node, last = Node(), jobs.MAX_RANKS + 9
    links = [node.connect(*working(rank=rank)) for rank in range(last + 1)]
    links[-1].send(dying())
    page = body(node, "/").decode()
    assert f'<th scope="row">{last}</th>' in page
    assert "10 more ranks" in page


def test_ranks_read_as_runs():
    assert words.rank_list([3]) == "rank 3"
    assert words.rank_list([5, 0, 1, 2]) == "ranks 0-2, 5"
    assert words.rank_list(range(0, 64, 2)).endswith("12, 14 and 24 more")


def test_figures_change_unit_and_the_unknown_is_a_dash():
    sizes = [words.size(count) for count in (None, 12, 2.46e6, 1234.5e9, 1e300)]
    assert sizes == ["-", "12 bytes", "2.5 MB", "1,234.5 GB", "1e+291 GB"]
    spans = [words.duration(seconds) for seconds in (None, 0.0123, 0.29, 90, 314, 9000, 3e5)]
    assert spans == ["-", "12.3 ms", "290 ms", "90 s", "5 min", "2.5 h", "3.5 days"]


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/status.md").read_text()
    kinds = [kind for kind in vars(document).values() if hasattr(kind, "__struct_fields__")]
    assert [key for kind in kinds for key in kind.__struct_fields__ if f"`{key}`" not in manual] == []

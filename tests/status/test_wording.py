"""What both the page and the terminal say about each state of a job."""

import html
import io
import re
import time

import pytest
from rich.console import Console

from stepwatch.views import terminal
from stepwatch.views.page import render_page
from tests.support.documents import finding, job, rank, scores, status

ALARMS = re.compile(r'CRITICAL|WARNING|\x1b\[(1;)?3[13]m|class="tag (critical|warning|lost|failed|stalled)"')
LIVE = {"state": "running", "ended": None, "scores_cover": "window"}


@pytest.fixture(autouse=True)
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def on_the_page(shown):
    return render_page(shown).decode().partition("<body>")[2].partition("<script>")[0]


def in_the_terminal(shown):
    console = Console(file=io.StringIO(), width=400, force_terminal=True, color_system="standard")
    console.print(terminal.view(shown, console.width))
    return console.file.getvalue()


@pytest.fixture(params=[on_the_page, in_the_terminal])
def view(request):
    return request.param


def words_of(output):
    return html.unescape(re.sub(r"<[^>]*>|\x1b\[[\d;]*m", "", output))


def test_an_ended_job_and_its_findings_are_in_the_past_tense(view):
    ended = job(ranks=[rank(1, causes=["straggler"])])
    output = view(status(ended, findings=[finding(episodes=[(150, 300), (400, 430)])]))
    assert not ALARMS.search(output)
    for part in (
        "No findings now. No job is running.",
        "was a warning",
        "lasted 3 min in 2 episodes, from 2025-06-15 15:09:10 to 15:13:50 UTC",
        "At the time: It works",
        "Ran from 2025-06-15 15:06:40 to 15:16:40 UTC, for 10 min. The figures cover the whole run.",
    ):
        assert part in words_of(output)


def test_a_live_finding_is_an_alarm_and_the_hang_before_it_keeps_its_place(view):
    found = [finding("hang", severity="critical"), finding("rank_lost", active=True, ended=None)]
    output = view(status(job(**LIVE), findings=found))
    assert ALARMS.search(output)
    assert output.index("hang") < output.index("rank_lost")
    assert "No findings" not in output


@pytest.mark.parametrize("state", ["terminated", "suspended", "idle"])
def test_a_job_that_was_stopped_or_rests_is_no_error(view, state):
    output = view(status(job(ranks=[rank(state=state, idle_seconds=500)], state=state)))
    assert state in words_of(output)
    assert not ALARMS.search(output)
    assert "no progress" not in output


def test_a_rank_with_an_error_has_failed(view):
    failed = job(ranks=[rank(state="lost", error="OSError", error_message="disk full")], state="lost")
    assert "Rank 0 failed: OSError: disk full" in words_of(view(status(failed)))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"idle_seconds": 7, "phase": "data"}, "no progress in data for 7 s"),
        ({"idle_seconds": 7, "phase": "backward", "waiting": True}, "waiting for peers in backward for 7 s"),
        ({"idle_seconds": 7, "phase": "forward", "steps": 0}, "starting in forward for 7 s"),
        ({"idle_seconds": 300, "phase": "data", "state": "stalled"}, "stalled in data for 5 min"),
    ],
)
def test_a_rank_with_no_progress_says_where_and_for_how_long(view, keys, said):
    assert said in words_of(view(status(job(ranks=[rank(**{"state": "running", **keys})], **LIVE))))


@pytest.mark.parametrize(
    ("size", "said"), [(1, "made no progress for 90 s"), (8, "check the job's other nodes")]
)
def test_a_stall_points_to_other_nodes_only_if_the_job_has_some(view, size, said):
    stalled = job(ranks=[rank(state="stalled", idle_seconds=90)], world_size=size, **LIVE)
    assert said in words_of(view(status(stalled)))


def test_a_long_step_is_not_a_lack_of_progress(view):
    slow = rank(state="running", idle_seconds=25, phase="backward", scores=scores(step_seconds=40))
    assert "no progress" not in view(status(job(ranks=[slow], **LIVE)))


@pytest.mark.parametrize("framework", ["deepspeed", "ddp"])
def test_only_a_deepspeed_job_shows_deepspeeds_keys(view, framework):
    output = view(status(job(description={"framework": framework, "sub_group_size": 10**9})))
    assert ("sub_group_size" in output) == (framework == "deepspeed")


def test_a_job_leads_with_mfu_and_goodput_and_shows_its_keys_and_capacity(view):
    shown = words_of(view(status(job(), findings=[finding()])))
    assert re.findall("MFU|goodput|efficiency", shown)[:2] == ["MFU", "goodput"]
    assert re.search(r"precision=?bf16", shown)
    assert re.search(r"capacity\s+80.0 GB", shown)
    assert "so the two differ" in shown
    assert ("py-spy dump" in shown, "`" in shown) == (True, False)


def test_a_rank_shows_its_place_on_the_axes_that_the_job_uses(view):
    places = [{"data": 0, "pipeline": 0, "tensor": 0}, {"data": 1, "pipeline": 2, "tensor": 0}, None]
    ranks = [rank(number, coordinates=place) for number, place in enumerate(places)]
    text = words_of(view(status(job(ranks=ranks, description={"tensor_parallel": 2}))))
    assert set(re.findall(r"pp\d[ a-z\d]*?tp\d", text)) == {"pp0 dp0 tp0", "pp2 dp1 tp0"}
    assert "place: pp pipeline stage, dp data rank, tp tensor rank" in text


def test_data_parallelism_alone_needs_no_place(view):
    ranks = [rank(number, coordinates={"data": number, "pipeline": 0}) for number in range(2)]
    assert not re.search(r"place|dp\d", words_of(view(status(job(ranks=ranks)))))


def test_places_and_causes_stay_on_one_line_in_80_columns():
    placed = rank(7, coordinates={"pipeline": 1, "data": 1, "tensor": 1}, causes=["stage_imbalance"])
    console = Console(file=io.StringIO(), width=80)
    console.print(terminal.view(status(job(ranks=[placed])), console.width))
    assert re.search(r"7  pp1 dp1 tp1 .* stage_imbalance", console.file.getvalue())

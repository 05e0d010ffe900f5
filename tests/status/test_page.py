import io
import re
import signal

import pytest
from pytest import approx
from rich.console import Console

from stepwatch.views import terminal
from stepwatch.views.page import render_page
from tests.support.browser import chromium
from tests.support.daemon import fetch, hello, lines, step
from tests.support.programs import require_module
from tests.support.reports import HOSTILE, KNOWN_FLOP, dying, working
from tests.support.simulation import Simulation

require_module("playwright")
from playwright.sync_api import expect  # noqa: E402

QUICK = "window_seconds: 20"
WIDTHS = "bars => bars.map(bar => bar.getBoundingClientRect().width)"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a daemon's page. Afterwards, it must have asked for nothing else and raised no error."""
    pages, surprises = [], []

    def open_page(daemon, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.on("request", lambda request: request.url == f"{daemon.url}/" or surprises.append(request.url))
        page.on("console", lambda message: "net::ERR" in message.text or surprises.append(message.text))
        page.on("pageerror", lambda error: surprises.append(error))
        page.goto(daemon.url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert surprises == []


def test_an_empty_page_says_what_to_do_and_fills_itself(daemon, visit):
    page = visit(daemon)
    assert page.locator("h2").all_text_contents() == ["Findings", "Jobs", "GPUs"]
    expect(page.locator("#jobs")).to_contain_text("stepwatch run")
    for rank in (0, 1):
        daemon.send(*working(rank=rank, scale=1 + rank, tokens=50_000, description=KNOWN_FLOP))
    expect(page.locator(".ranks rect.backward")).to_have_count(2)
    expect(page.locator("#jobs")).not_to_contain_text("stepwatch run")
    expect(page.locator(".scores .flagged")).to_contain_text("MFU")
    whole = page.locator(".ranks svg").evaluate_all(WIDTHS)[0]
    backward = page.locator(".ranks rect.backward").evaluate_all(WIDTHS)
    assert backward == approx([0.225 * whole, 0.45 * whole], abs=1)  # one scale for both ranks


def test_64_ranks_share_a_finding_and_a_refresh_keeps_the_readers_place(make_daemon, visit):
    daemon = make_daemon(QUICK).start()
    for rank in range(64):
        daemon.send(*working("large", rank), dying(f"Error{rank}"))
    page = visit(daemon, viewport={"width": 1000, "height": 500})
    expect(page.locator(".finding h3")).to_have_text(["rank_lost on ranks 0-63 of large"])
    assert "rank_lost" in page.title()
    expect(page.locator(".ranks .tag.critical")).to_have_count(64)
    page.locator(".finding summary").click()
    row = page.locator(".ranks tbody tr").nth(40).element_handle()
    row.scroll_into_view_if_needed()
    place = row.bounding_box()["y"]
    daemon.send(*working("a newcomer"), dying())  # the last to fail goes first
    expect(page.locator(".job h3")).to_have_text(["a newcomer", "large"])
    assert row.bounding_box()["y"] == approx(place, abs=1)
    expect(page.get_by_text("Rank 63:")).to_be_visible()


def test_it_says_when_the_daemon_stops_answering_and_recovers(daemon, visit):
    page = visit(daemon)
    banner = page.get_by_role("alert")
    expect(banner).to_be_hidden()
    daemon.process.send_signal(signal.SIGSTOP)
    expect(banner).to_contain_text("not answering")
    age = page.locator("#age")
    expect(age).to_contain_text(re.compile(r"These figures are ([89]|\d\d) s old"))
    expect(age).not_to_have_text(age.text_content())  # it counts on
    daemon.process.send_signal(signal.SIGCONT)
    expect(banner).to_be_hidden()
    daemon.stop()
    expect(banner).to_be_visible()


def test_a_trainers_text_stays_text_and_fits_a_phone(make_daemon, visit):
    daemon = make_daemon(QUICK).start()
    page = visit(daemon, viewport={"width": 360, "height": 700})
    for name in (HOSTILE, "w" * 128):
        opening = hello(name, gpu=name), step(phases={name: 1}), {"type": "device", "gpu": name}
        daemon.send(lines(*opening, {"type": "heartbeat", "phase": name}, dying(name)))
    expect(page.locator(".finding")).to_have_count(2)
    for _ in ("refreshed", "loaded"):
        for part in ("#findings", "#jobs", "#gpus"):
            expect(page.locator(part)).to_contain_text(r"<img src=x onerror=alert(1)>[/x][red]\x1b[2J")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.reload()


def test_phase_times_and_meanings_need_no_pointer(daemon, visit):
    daemon.send(*working())
    page = visit(daemon, viewport={"width": 360, "height": 700}, has_touch=True)
    expect(page.get_by_role("img", name="forward 250 ms, backward 450 ms")).to_be_visible()
    assert page.locator("[title], svg title").count() == 0
    for summary, shown in (("Phase times", "450 ms"), ("What the scores mean", "share of wall time")):
        expect(page.get_by_text(shown)).to_be_hidden()
        page.get_by_text(summary).tap()
        expect(page.get_by_text(shown)).to_be_visible()


def test_it_follows_the_colour_scheme_under_a_strict_policy(daemon, visit):
    policy = fetch(daemon.url).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    light, dark = (visit(daemon, color_scheme=scheme).evaluate(red) for scheme in ("light", "dark"))
    assert light > 200 > 50 > dark


def test_a_stack_stays_text_in_every_view():
    hostile = "<script>alert(1)</script>\x1b[2J[bold]"
    stack = [
        {"file": f"/home/{hostile}.py", "line": 7, "function": hostile},
        {"file": "/env/site-packages/torch/serialization.py", "line": 9, "function": "load"},
    ]
    job = Simulation(2).train(30).wait(15, {0: {"waiting": True}, 1: {"waiting": False, "stack": stack}})
    status = job.node.status()
    page = render_page(status).decode()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    console = Console(file=io.StringIO(), width=200)
    console.print(terminal.view(status, 200))
    shown = console.file.getvalue()
    assert r"\x1b[2J[bold], inside torch/serialization.py:9 in load" in shown
    assert "\x1b" not in shown + page
    assert "alert" not in job.node.scrape().text


def test_jobs_in_trouble_come_first_the_rest_hold_still_and_a_finding_leads_to_its_job(daemon, visit):
    for name, tokens in (("a", 100), ("b", 900), ("c d/é", 500)):
        last = daemon.send(*working(name, tokens=tokens, description=KNOWN_FLOP))
    page = visit(daemon, viewport={"width": 1000, "height": 400})
    expect(page.locator(".job h3")).to_have_text(["a", "b", "c d/é"])
    last.sendall(lines(dying()))
    expect(page.locator(".job h3")).to_have_text(["c d/é", "a", "b"])
    expect(page).to_have_title("(1) rank_lost in c d/é · stepwatch")
    page.locator(".finding a").click()
    expect(page.locator(".job:target h3")).to_have_text("c d/é")


def test_it_says_what_a_restart_has_cost_it(daemon, visit):
    daemon.send(*working(elapsed_seconds=3600))
    missed = visit(daemon).locator("#missed")
    expect(missed).to_contain_text("while a job was running")
    expect(missed.locator("code")).to_have_text("stepwatch runs")


def test_a_running_jobs_past_findings_stay():
    job = Simulation(2).train(60, lambda rank, _: {"forward": 0.3 + 0.6 * rank}).train(300)
    status = job.node.status()
    assert [(each.cause, each.rank, each.active) for each in status.findings] == [("straggler", 1, False)]
    assert (status.jobs[0].state, status.jobs[0].ranks[1].causes) == ("running", [])
    assert "was a warning" in render_page(status).decode()

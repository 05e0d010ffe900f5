import random
import time

import pytest
from pytest import approx

from stepwatch.views.report import html
from stepwatch.views.report.comparison import compare
from tests.support.browser import chromium
from tests.support.documents import (
    START,
    UNMEASURED,
    finding,
    history,
    hostile_report,
    job,
    memory,
    rank,
    report,
    scores,
)
from tests.support.reports import HOSTILE

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
NOTHING = {key: [None] * 120 for key in ("step_seconds", "allocated_bytes", "peak_allocated_bytes")}
# Where a shape lies in its picture: left, top, width and height, as shares.
PLACE = """shape => {
    const box = shape.getBBox(), all = shape.ownerSVGElement.viewBox.baseVal;
    return [box.x / all.width, box.y / all.height, box.width / all.width, box.height / all.height];
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report as a file. Afterwards, it must have asked for nothing else and raised no error."""
    pages, surprises = [], []

    def open_page(shown, against=None, **options):
        file = tmp_path / f"{len(pages)}.html"
        file.write_text(html.render(shown, against and compare(shown, against)), "utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("request", lambda request: request.url == file.as_uri() or surprises.append(request.url))
        page.on("console", lambda message: surprises.append(message.text))
        page.goto(file.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert surprises == []


def place(page, selector):
    return page.locator(selector).evaluate(PLACE)


def test_findings_lie_on_the_timeline_where_they_held(visit):
    found = [finding(episodes=[(150, 300), (450, 480)]), finding("rank_lost", episodes=[(600, 600)])]
    page = visit(report(job(), findings=found))
    spells = [spell.evaluate(PLACE)[::2] for spell in page.locator(".spell").all()]
    assert spells == [approx(each, abs=0.01) for each in ([0.25, 0.25], [0.75, 0.05], [0.995, 0.005])]
    ticks = {each.text_content(): each.get_attribute("x") for each in page.locator(".timeline text").all()}
    clock = [time.strftime("%H:%M", time.localtime(START + 80 + 120 * number)) for number in range(4)]
    assert ticks == dict(zip(clock, ("13.33%", "33.33%", "53.33%", "73.33%"), strict=True))
    assert page.locator(".finding .tag").all_text_contents() == ["was a warning"] * 2
    assert page.locator(".finding code").first.text_content() == "py-spy dump"


def test_phases_are_stacked_to_scale_and_leave_a_gap_where_no_step_fell(visit):
    llama = job()
    late = history(llama, step_seconds=[None] * 60 + [1.0] * 60)
    page = visit(report(llama, histories=[late]))
    assert page.locator(".steps .values span").first.text_content() == "1 s"
    assert place(page, ".steps path.data") == approx([0.5, 0.9, 0.5, 0.1], abs=0.01)
    assert place(page, ".steps path.backward") == approx([0.5, 0.15, 0.5, 0.5], abs=0.01)


def test_memory_is_drawn_against_the_prediction_and_the_capacity(visit):
    page = visit(report(job()))
    assert page.locator(".bytes .values span").first.text_content() == "100.0 GB"
    heights = [1 - place(page, f".bytes path.{name}")[1] for name in ("actual", "predicted", "other")]
    assert heights == approx([0.42, 0.4, 0.8], abs=0.005)


def test_one_slow_rank_of_1024_shows_in_a_small_file(visit):
    noise, large = random.Random(0), job(ranks=[rank(number) for number in range(1024)])

    def work(number, interval):
        return 1.6 if number == 777 and interval >= 60 else noise.uniform(0.9, 1.1)

    shown = report(large, histories=[history(large, work=work)])
    assert len(html.render(shown)) < 200_000
    page = visit(shown)
    assert place(page, "path.heat4") == approx([0.5, 768 / 1024, 0.5, 1 / 32], abs=0.005)
    assert "Rank 777 worked longest" in page.locator(".heat [role=img]").get_attribute("aria-label")


def test_a_pipelines_ranks_have_places_and_are_compared_within_their_stages(visit):
    piped = job(ranks=[rank(n, coordinates={"pipeline": n // 2, "data": n % 2}) for n in range(4)])
    work = history(piped, work=lambda number, _: (0.5, 0.6, 0.9, 0.9)[number])
    page = visit(report(piped, histories=[work]))
    assert page.locator("td.place").all_text_contents() == ["pp0 dp0", "pp0 dp1", "pp1 dp0", "pp1 dp1"]
    assert page.locator(".heat [role=img]").get_attribute("aria-label").startswith("Rank 1 worked longest")


def test_every_picture_has_words_and_its_figures_open_by_touch(visit):
    page = visit(report(job(), findings=[finding()]), **PHONE)
    assert page.locator("[title], svg title, svg:not([aria-label], [aria-hidden])").count() == 0
    for summary, figure in (
        ("Step time, in figures", "250 ms"),
        ("Memory over time, in figures", "20.0 GB"),
        ("What the scores mean", "share of wall time"),
    ):
        details = page.locator("details", has_text=summary)
        assert figure not in details.inner_text()
        details.locator("summary").tap()
        assert figure in details.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_trainers_text_stays_text_and_fits_a_phone(visit):
    page = visit(hostile_report(HOSTILE + "w" * 128), against=report(job()), **PHONE)
    for part in ("h1", "#ending", "#problems", "#findings", "#comparison", ".timeline", ".steps", ".keys"):
        assert r"<img src=x onerror=alert(1)>[/x][red]\x1b[2J" in page.locator(part).text_content()
    assert page.locator("img, script").count() == 0
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_follows_the_colour_scheme(visit):
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    light, dark = (visit(report(job()), color_scheme=scheme).evaluate(red) for scheme in ("light", "dark"))
    assert light > 200 > 50 > dark


def test_what_was_not_measured_is_not_drawn(visit):
    bare = job(ranks=[rank(steps=0, phase_seconds={}, memory=memory(), **UNMEASURED)], **UNMEASURED)
    page = visit(report(bare, histories=[history(bare, work=lambda *_: None, **NOTHING)], duration_seconds=0))
    assert page.locator(".chart").count() == 0
    assert "No rank finished a step" in page.locator("#findings").text_content()
    assert "No rank reported" in visit(report()).locator("#findings").text_content()


def test_on_paper_it_keeps_its_legends_steps_and_hosts(visit):
    spread = job(ranks=[rank(0, steps=1234), rank(8, steps=1234)])
    page = visit(report(spread), viewport={"width": 680, "height": 960}, color_scheme="dark")
    page.emulate_media(media="print")
    assert {"node0", "node1", "1,234"} <= set(page.locator(".ranks").inner_text().split())
    assert "micro_batch_size" in page.locator("main").inner_text()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    swatch = page.locator(".legend i").first
    assert swatch.evaluate("each => getComputedStyle(each).printColorAdjust") == "exact"
    assert page.evaluate("document.documentElement.scrollWidth") == 680


def test_a_phone_shows_the_step_count_and_each_change(visit):
    slower = job(ranks=[rank(steps=1234, phase_seconds={"communication": 0.00000756, "forward": 3.0})])
    page = visit(report(slower), against=report(job()), **PHONE)
    assert "steps\n1,234" in page.locator(".scores").inner_text()
    hidden = page.locator(".changes .scrolls").evaluate_all(
        "all => all.map(x => x.scrollWidth - x.clientWidth)"
    )
    assert hidden == [0] * 4


def test_a_score_that_cannot_apply_is_left_out_with_its_reason(visit):
    known = scores(goodput=0.8, step_seconds=1.0)
    page = visit(report(job(ranks=[rank(scores=known, memory=memory())], scores=known, predicted=None)))
    assert page.locator(".scores dt").all_text_contents() == ["goodput", "step", "steps"]
    assert "-" not in page.locator(".ranks td").all_text_contents()
    assert "it needs tokens, and a daemon" in page.locator(".meanings").text_content()
    assert "No rank has reported GPU memory" in page.locator(".memory").inner_text()


def test_a_sweep_has_a_row_for_each_trial_and_tells_a_shared_finding_once(visit):
    names = ["llama", *(f"llama/trial-{number}" for number in range(2, 21))]
    found = [finding("input_bound", job=name) for name in names[-3:]]
    page = visit(report(*map(job, names), findings=found), **PHONE)
    assert page.locator("#trials tbody th").all_text_contents() == [str(n) for n in range(1, 21)]
    assert "12,000 in all, over 20 trials" in page.locator("#trials").inner_text()
    assert page.locator(".finding h3").all_text_contents() == ["input_bound on rank 1 of 3 trials of llama"]
    assert page.locator(".job h3").all_text_contents() == names[:5] + names[-3:]
    page.locator(".finding a").tap()
    assert page.locator(".job:target h3").text_content() == "llama/trial-18"

"""A row in the table is all that a figure needs, beside the call that measures it."""

import json
import shutil
import subprocess
import sys

from tests.support.programs import ROOT

ROWS = """
    Field("clipped", "sum", "count", "clipped_total", "Clipped updates.", "clipped updates"),
    Field("norm", "peak", "amount", "gradient_norm", "Highest gradient norm.", "gradient norm"),
    Field("rate", "latest", "number", "learning_rate", "The learning rate."),
"""
TRAINER = """
import stepwatch
with stepwatch.connect("job", address="{address}") as watch:
    for step in range(20):
        with watch.step():
            figures = dict(clipped=step % 2, norm=7.5 if step == 12 else 1, rate=20 - step)
            watch._session.timeline.record.add_figures(figures)
"""
EXPECTED = {"clipped_total": 10, "gradient_norm": 7.5, "learning_rate": 1}


def test_a_new_row_reaches_the_record_prometheus_and_the_report(folder, make_daemon, monkeypatch):
    table = shutil.copytree(ROOT / "exporter/stepwatch", folder / "copy/stepwatch") / "wire/fields.py"
    table.write_text(table.read_text().replace("STEP = (", f"STEP = ({ROWS}"))
    monkeypatch.setenv("PYTHONPATH", str(folder / "copy"))
    daemon = make_daemon().start()

    def stepwatch(*words):
        return subprocess.check_output([sys.executable, "-m", "stepwatch", *words], text=True, cwd=folder)

    stepwatch("run", "--record", "run", "--", sys.executable, "-c", TRAINER.format(address=daemon.address))
    scrape = daemon.wait_until("rank_up", 0)
    assert {name: scrape.value(name) for name in EXPECTED} == EXPECTED
    assert json.loads(stepwatch("report", "--json", "run"))["jobs"][0]["ranks"][0]["figures"] == EXPECTED
    stepwatch("report", "--html", "report.html", "run")
    for view in (stepwatch("report", "run"), (folder / "report.html").read_text()):
        assert "clipped updates 10" in view
        assert "gradient norm 7.5" in view

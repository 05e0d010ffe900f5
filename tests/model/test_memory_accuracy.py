import statistics

import pytest

from benchmarks.memory.rows import H100_BYTES, load
from benchmarks.memory.table import groups, ninth_decile, table
from tests.support.programs import ROOT

ROWS = load()


@pytest.mark.parametrize(("name", "rows"), groups(ROWS).items(), ids=groups(ROWS))
def test_the_peak_and_each_phase_match_real_gpus(name, rows):
    errors = [row.error for row in rows]
    assert statistics.median(errors) <= 0.005
    assert ninth_decile(errors) <= 0.02
    assert max(errors) <= 0.05
    for phase in ("forward", "backward", "optimizer"):
        assert statistics.median(row.phase_error(phase) for row in rows) <= 0.005


def test_the_device_range_holds_nvmls_figure_and_is_narrow():
    assert statistics.mean(row.range_holds for row in ROWS) >= 0.85
    assert statistics.median(row.peak.device_high_bytes / row.peak.device_low_bytes for row in ROWS) <= 1.5


def test_verdicts_on_an_h100():
    def verdicts(rows):
        return {row.peak.verdict(H100_BYTES) for row in rows}

    assert verdicts(load("out_of_memory.csv")) <= {"tight", "does_not_fit"}
    assert verdicts(row for row in ROWS if row.cells["gpu"] == "H100") == {"fits", "tight"}
    assert verdicts(row for row in ROWS if row.measured < 50e9) == {"fits"}


def test_the_manual_has_the_current_table():
    assert table(ROWS) in (ROOT / "docs/accuracy.md").read_text(), "run `make accuracy`"

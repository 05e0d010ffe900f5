import copy
import math
from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.model import OptimizationEfficiency

SECONDS, FRACTIONS = st.floats(0, 1e6), st.floats(0, 1)
SCORES = st.builds(OptimizationEfficiency, SECONDS, SECONDS, FRACTIONS, FRACTIONS, st.integers(0, 100))


def merged(first, second):
    result = copy.copy(first)
    result.merge(second)
    return result


def test_the_score_weighs_compute_memory_and_updates():
    score = OptimizationEfficiency()
    score.record_forward_pass(0.3)
    score.record_backward_pass(0.4)
    score.record_optimizer_step(0.1, 1000)
    score.record_communication(0.2)
    ratios = score.get_compute_ratio(), score.get_communication_ratio(), score.get_overall_efficiency()
    assert ratios == pytest.approx((0.8, 0.2, 0.9))
    score.update_memory_efficiency(-3)
    score.update_parameter_efficiency(7)
    assert (score.overall_efficiency, score.measurements) == pytest.approx((0.6, 6))


@pytest.mark.parametrize(
    ("method", "value"),
    [("record_forward_pass", math.nan), ("record_communication", -1), ("update_memory_efficiency", math.nan)],
)
def test_a_refused_value_changes_nothing(method, value):
    score = OptimizationEfficiency()
    with pytest.raises(ValueError, match="must be"):
        getattr(score, method)(value)
    assert score == OptimizationEfficiency()


def test_merging_weighs_by_measurements():
    result = merged(OptimizationEfficiency(1, 2, 1, 0, 3), OptimizationEfficiency(3, 4, 0, 1, 1))
    assert astuple(result) == (4, 6, 0.75, 0.25, 4, 0)


@given(SCORES, SCORES, SCORES)
def test_merging_is_associative(a, b, c):
    assert astuple(merged(merged(a, b), c)) == pytest.approx(astuple(merged(a, merged(b, c))))

"""The fuzzers' properties, on seeded input."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import config, wire

INPUTS = st.randoms(use_true_random=True).map(lambda random: random.randbytes(300))


@settings(max_examples=40)
@given(INPUTS)
@pytest.mark.slow
def test_no_conversation_harms_a_scrape_a_view_or_another_user(data):
    wire.check(data)


@settings(max_examples=200)
@given(INPUTS)
@pytest.mark.slow
def test_a_config_is_read_or_refused_in_one_line(data):
    config.check(data)


@pytest.mark.parametrize("file", range(5), ids=config.FILES[:5])
def test_the_configs_that_are_varied_start_out_valid(file):
    assert config.check(bytes([file]))

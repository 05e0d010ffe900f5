"""A quick part of `make families`: counts against the models that transformers builds."""

from pathlib import Path

import pytest

from stepwatch.model.architecture import FAMILIES
from stepwatch.model.architecture.towers import COMPOSITES
from tests.model.published_models import PUBLISHED
from tests.support.programs import require_module

# These exist only inside a vision-language model, which is checked whole.
INNER = {composite.text for name, composite in COMPOSITES.items() if "_vl" in name}


@pytest.fixture(scope="module")
def sweep():
    require_module("peft")
    from benchmarks.families import comparison

    return comparison


def head_of(sweep, model_type):
    return [head for head, types in sweep.HEADS.items() if model_type in types][-1]


def test_the_manual_lists_each_known_type():
    page = (Path(__file__).parents[2] / "docs/planning.md").read_text()
    assert [name for name in (*FAMILIES, *COMPOSITES) if f"`{name.removesuffix('_text')}`" not in page] == []


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_released_model_is_counted_exactly(sweep, name):
    found = sweep.compare(PUBLISHED[name], head_of(sweep, PUBLISHED[name]["model_type"]))
    assert found.counted == found.built


@pytest.mark.parametrize("model_type", sorted({*FAMILIES, *COMPOSITES} - INNER))
def test_a_known_type_is_counted_exactly_at_other_sizes(sweep, model_type):
    configs = zip(range(20), sweep.variations(model_type, seed=0), strict=False)
    found = (sweep.compare(config, head_of(sweep, model_type)) for _, config in configs)
    first = next(each for each in found if each and each.counted)
    assert first.counted == pytest.approx(first.built, rel=1e-4 if model_type == "olmoe" else 0)


@pytest.mark.parametrize("model_type", ["doge", "jamba", "llava", "mamba", "albert", "falcon"])
def test_another_type_gets_no_count(sweep, model_type):
    found = sweep.compare(sweep.default_config(model_type), head_of(sweep, model_type))
    assert found.counted is None

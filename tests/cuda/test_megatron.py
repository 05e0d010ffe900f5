import pytest
from pytest import approx

from tests.cuda.scenarios import ranks_that_read_a_loss, watch
from tests.support.programs import require_module
from tests.support.reports import status_of

WIDTH, LENGTH, WORDS, LAYERS = 128, 64, 256, 4
TOKENS = 3 * 2 * 2 * LENGTH
PARAMETERS = (WORDS + LENGTH + 2) * WIDTH + LAYERS * (12 * WIDTH**2 + 13 * WIDTH)
FLOP_A_TOKEN = 6 * (WORDS * WIDTH + LAYERS * 12 * WIDTH**2) + 12 * LAYERS * WIDTH * LENGTH


@pytest.mark.parametrize(("tensor", "chunks"), [(2, 1), (1, 2)], ids=["tensor", "virtual stages"])
def test_a_pipeline_is_counted_once_and_each_rank_knows_its_place(daemon, tensor, chunks):
    require_module("megatron")
    ranks = 2 * tensor
    run = watch(daemon, "with_megatron.py", tensor, 2, chunks, ranks=ranks)
    run.assert_ended_well()
    assert list(run.scrape.by("rank", "steps_total").values()) == [3] * ranks
    assert run.scrape.by("rank", "tokens_total") == {str(rank): TOKENS for rank in range(tensor)}
    assert ranks_that_read_a_loss(daemon) == set(range(tensor, ranks))
    for number, rank in enumerate(run.ranks):
        assert run.phase_seconds(number)["backward"] > 0
        assert (rank["coordinates"]["pipeline"], rank["coordinates"]["tensor"]) == divmod(number, tensor)
        assert run.scrape.value("model_flop_total", rank=number) == approx(TOKENS * FLOP_A_TOKEN / ranks)
        assert rank["scores"]["mfu"] > 0
    expected = {
        "tensor_parallel": tensor if tensor > 1 else None,
        "pipeline_parallel": 2,
        "parameters": PARAMETERS,
        "train_batch_size": 4,
        "sequence_length": LENGTH,
    }
    assert expected.items() <= status_of(daemon)["jobs"][0]["description"].items()

"""The cost of kernels and collectives, and the timeline that they are played on."""

import pytest
from pytest import approx

from stepwatch.model.chips import CHIPS
from stepwatch.model.hardware import GPUS
from stepwatch.model.speed.card import card_of
from stepwatch.model.speed.estimate import estimate
from stepwatch.model.speed.kernels import Work, seconds_of
from stepwatch.model.speed.network import Transfer, transfer_seconds
from stepwatch.model.speed.operators import Operator, Tensor, work_of
from stepwatch.model.speed.timeline import Costs, play
from stepwatch.model.speed.trace import EXCHANGE, RECORD, RUN, SYNC_STREAM, WAIT, Action, Place, Trace

H100 = card_of("H100 80GB")
PLACES = [Place("forward", ("train.py", 1, "f")), Place("other", ("train.py", 2, "f"))]


def matrix(rows, columns, width=2):
    return Tensor((rows, columns), (columns, 1), width)


def product(m, n, k, width=2, **options):
    operands = {"self": matrix(m, k, width), "mat2": matrix(k, n, width)}
    (work,) = work_of(Operator("mm", operands, (matrix(m, n, width),), **options))
    return work


def test_every_card_has_a_data_sheet():
    assert CHIPS.keys() == {gpu.name for gpu in GPUS}


@pytest.mark.parametrize("name", CHIPS)
def test_no_card_beats_its_data_sheet_or_falls_far_below_it(name):
    card, size = card_of(name), 8192
    assert 0.5 < 2 * size**3 / seconds_of(product(size, size, size), card) / card.tensor_flops < 1
    assert 0.7 < 1e10 / seconds_of(Work("stream", 1e10), card) / card.bandwidth < 1


def test_a_product_is_slower_unaligned_and_with_each_wider_type():
    works = (
        product(8192, 8192, 8192, width=1),
        product(8192, 8192, 8192),
        product(8192, 8192, 8192, width=4, allows_tf32=True),
        product(8192, 8191, 8192),
        product(8192, 8192, 8192, width=4),
    )
    times = [seconds_of(each, H100) for each in works]
    assert all(1.2 * quicker < slower for quicker, slower in zip(times, times[1:], strict=False))  # noqa: RUF007


def test_a_lookup_reads_only_its_rows_and_a_broadcast_is_read_once():
    table, rows, picked = matrix(10**6, 1024), Tensor((8,), (1,), 8), matrix(8, 1024)
    assert work_of(Operator("index_select", {"self": table, "index": rows}, (picked,)))[0].bytes < 10**5
    operands = {"self": table, "other": Tensor(table.shape, (0, 1), 2)}
    (work,) = work_of(Operator("mul", operands, (table,), is_pointwise=True))
    assert (work.kind, work.bytes) == ("strided", 2 * table.bytes + 2048)


def test_a_collective_between_nodes_follows_the_network_and_one_within_a_node_does_not():
    def seconds(nodes, gigabits):
        return transfer_seconds(Transfer("all_gather", 4e9, 8 * nodes, nodes), H100, gigabits)

    assert seconds(1, 25) == seconds(1, 400) < seconds(2, 400)
    assert seconds(2, 25) == approx(4 * seconds(2, 100), rel=0.02)


def played(actions_by_rank, operators, exchanges=(), launch=0.0, left_out=lambda _: False):
    """`exchanges` are pairs of a transfer and its seconds."""
    costs = Costs(operators, [each for _, each in exchanges], {"eager": launch, "exchange": launch}, 0.5)
    tables = [[Work("stream", 0)]] * len(operators), [[each] for each, _ in exchanges], PLACES
    return play({rank: (Trace(*tables, each), costs) for rank, each in enumerate(actions_by_rank)}, left_out)


def test_a_sync_costs_what_the_host_could_have_launched_meanwhile():
    step = [*[Action(RUN, 0, 0, 0)] * 30, Action(RUN, 0, 1, 0), Action(SYNC_STREAM, 0, 0, 1)]
    (synced,) = played([step], [0.0, 50.0], launch=1.0).values()
    assert (synced.seconds, sum(synced.idle.values()), synced.syncs) == (81, 31, {PLACES[1]: 50})
    assert played([step], [0.0, 50.0], launch=1.0, left_out=PLACES[1].__eq__)[0].seconds == 50


@pytest.mark.parametrize(("seconds", "step", "exposed"), [(4, 22, 0), (30, 40, 15)])
def test_a_collective_slows_the_kernels_beside_it_and_the_rest_of_it_is_exposed(seconds, step, exposed):
    actions = [
        *(Action(RUN, 0, 0, 0), Action(RECORD, 0, 1, 0), Action(WAIT, 1, 1, 0), Action(EXCHANGE, 1, 0, 0)),
        *(Action(RECORD, 1, 2, 0), Action(RUN, 0, 0, 0), Action(WAIT, 0, 2, 0)),
    ]
    (found,) = played([actions], [10.0], [(Transfer("all_reduce", 1, 2, 1), seconds)]).values()
    assert (found.seconds, found.communication) == (step, exposed)


def test_a_pipeline_takes_its_micro_batches_and_its_bubble():
    stages, batches = 4, 8
    exchanges = [(Transfer(op, 1, 2, 1, peer), 0.0) for op in ("recv", "send") for peer in range(stages)]

    def passes(source, target, kernel):
        receive = [Action(EXCHANGE, 0, source, 0)] * (0 <= source < stages)
        send = [Action(EXCHANGE, 0, stages + target, 0)] * (0 <= target < stages)
        return [*receive, Action(RUN, 0, kernel, 0), *send] * batches

    ranks = [passes(stage - 1, stage + 1, 0) + passes(stage + 1, stage - 1, 1) for stage in range(stages)]
    for found in played(ranks, [1.0, 2.0], exchanges).values():
        assert (found.seconds, found.communication) == (3 * (batches + stages - 1), 3 * (stages - 1))


def test_messages_that_never_pair_up_do_not_hang_it():
    exchanges = [(Transfer("recv", 1, 2, 1, peer), 1.0) for peer in (1, 0)]
    ranks = [[Action(EXCHANGE, 0, rank, 0), Action(RUN, 0, 0, 0)] for rank in (0, 1)]
    assert [each.seconds for each in played(ranks, [1.0], exchanges).values()] == [2, 2]


@pytest.mark.parametrize(("unknown", "has_figure"), [(1, True), (20, False)])
def test_where_much_has_no_cost_model_there_is_only_a_bound(unknown, has_figure):
    actions = [Action(RUN, 0, 0, 0)] * 200 + [Action(RUN, 0, 1, 1)] * unknown
    step = Trace([[product(4096, 4096, 4096)], [Work("unknown", 0)]], [], PLACES, actions)
    found = estimate({0: step}, H100, 400)
    assert (found.seconds is not None, found.high_seconds is not None) == (has_figure, has_figure)
    assert (found.low_seconds > 200 * 2 * 4096**3 / 989e12, found.unknown) == (True, [PLACES[1].frame])

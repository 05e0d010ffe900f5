import gc
import tracemalloc

import pytest

from stepwatch.daemon.metrics import exposition
from stepwatch.engine import Budget
from tests.support.daemon import hello, step
from tests.support.fsdp_node import FsdpNode
from tests.support.node import Node

MIB = 1 << 20
BUDGET = Budget(rank_bytes=2 * MIB, window_bytes=MIB)
LONG_NAMES = [f"{number:x<128}" for number in range(24)]


def record(names):
    collectives = [{"op": name, "bytes": 1e9, "seconds": 0.01} for name in names]
    return step(0.6, tokens=1e3, phases=dict.fromkeys(names, 0.01), collectives=collectives)


@pytest.mark.parametrize("names", [["forward", "backward"], LONG_NAMES], ids=["few names", "long names"])
@pytest.mark.parametrize("ends", [False, True], ids=["live", "ended"])
@pytest.mark.slow
def test_ranks_stay_within_the_budget(names, ends):
    node, links = Node(BUDGET), []
    tracemalloc.start()
    try:
        for rank in range(40):
            link = node.connect(hello(rank=rank))
            links.append(link.send(*[record(names)] * 60 * (not link.was_hung_up)))
            if ends:
                link.send({"type": "bye"})
        gc.collect()
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken < BUDGET.rank_bytes + BUDGET.window_bytes
    steps = node.scrape().by("rank", "steps_total")
    assert set(steps.values()) == {60}
    if ends:
        assert ("39" in steps, node.refused) == (True, {})
    else:
        assert ("0" in steps, "too_many_ranks" in node.refused) == (True, True)


def test_one_user_who_fills_the_budget_leaves_room_for_another_and_gives_it_back():
    node = Node(Budget(rank_bytes=8 * MIB, window_bytes=MIB))

    def fill():
        links = [node.connect(hello(rank=rank), record(LONG_NAMES)) for rank in range(40)]
        return [link for link in links if not link.was_hung_up]

    first = fill()
    other = node.connect(hello("other"), step(), user=7)
    assert (len(first) < 40, other.was_hung_up) == (True, False)
    for link in (*first, other):
        link.close()
    node.now += 601
    node.examine()
    assert len(fill()) == len(first)


def test_names_past_the_budget_are_dropped_and_the_step_counts():
    node = Node(Budget(rank_bytes=MIB, window_bytes=0))
    links = [node.connect(hello(rank=rank)) for rank in range(8)]
    for link in links:
        link.send(record(LONG_NAMES))
    assert set(node.refused) == {"too_much_memory"}
    assert list(node.scrape().by("rank", "steps_total").values()) == [1] * 8


@pytest.mark.parametrize("accept", ["", "application/openmetrics-text; version=1.0.0"])
def test_a_scrape_is_the_same_whatever_the_size_of_its_pieces(accept, monkeypatch):
    node = FsdpNode([0, 1], 2)
    node.train_a_step()
    snapshot = node.snapshot()

    def rendered():
        return [
            line for line in exposition.render(snapshot, accept)[0].splitlines() if b"_process_" not in line
        ]

    whole = rendered()
    monkeypatch.setattr(exposition, "SAMPLES_A_PIECE", 1)
    assert rendered() == whole
    assert whole.count(b"# EOF") == bool(accept)

import pytest

from stepwatch.engine.state import registry
from stepwatch.engine.state.rank import Peer
from stepwatch.jobspec import JobConfig
from tests.support.daemon import hello, lines, step
from tests.support.node import Node

BYE = {"type": "bye"}


def steps_by_job(node, **labels):
    return node.scrape().by("training_job", "steps_total", **labels)


def test_totals_replace_the_attempts_counts_and_enter_no_window():
    node = Node()
    old = node.connect(hello(attempt="a"), step(tokens=10))
    totals = {"steps": 50, "seconds": 50, "tokens": 500, "phases": {"forward": 40}}
    node.connect(hello(attempt="a", totals=totals), step(tokens=10))
    old.close()
    scrape = node.scrape()
    assert old.was_hung_up
    assert [scrape.value(name) for name in ("steps_total", "tokens_total", "rank_up")] == [51, 510, 1]
    assert scrape.value("step_duration_seconds_count") == 2
    assert scrape.value("efficiency_overall_ratio") is None


def test_an_older_connection_that_is_read_late_does_not_undo_a_newer_one():
    node = Node()
    node.connect(hello(attempt="a", elapsed_seconds=9, totals={"steps": 90}), BYE)
    node.connect(hello(attempt="a", elapsed_seconds=1, totals={"steps": 10}), step())
    assert steps_by_job(node) == {"job": 90}


def test_a_restart_adds_to_the_counters_and_starts_a_new_window():
    node = Node()
    node.connect(hello(attempt="a"), step(phases={"forward": 0.5, "communication": 0.5})).close()
    node.connect(hello(attempt="b", totals={"steps": 3}), step(phases={"forward": 1}))
    assert steps_by_job(node) == {"job": 5}
    assert node.scrape().value("efficiency_compute_ratio") == 1


def test_a_trainer_may_open_a_connection_for_each_step():
    node = Node()
    for _ in range(3):
        node.connect(hello(), step()).close()
    assert steps_by_job(node) == {"job": 3}


def test_two_live_jobs_with_one_name_are_told_apart_with_all_their_ranks():
    node = Node()
    node.connect(hello(rank=0, attempt="a0", launch="a"), step(steps=1))
    node.connect(hello(rank=0, attempt="b0", launch="b"), step(steps=2))
    node.connect(hello(rank=1, attempt="b1", launch="b"), step(steps=2))
    node.connect(hello(rank=1, attempt="a1", launch="a"), step(steps=1))
    assert steps_by_job(node, rank=0) == steps_by_job(node, rank=1) == {"job": 1, "job~2": 2}


@pytest.mark.parametrize("order", ["a0 b1 b0 a1", "a0 b1 a1 b0"])
def test_two_jobs_whose_ranks_arrive_mixed_are_sorted_out(order):
    node = Node()
    links = {
        name: node.connect(hello(rank=int(name[1]), attempt=name, launch=name[0])) for name in order.split()
    }
    for name, link in links.items():
        link.send(step(steps="ab".index(name[0]) + 1))
    assert steps_by_job(node, rank=0) == steps_by_job(node, rank=1)
    assert sorted(node.scrape().by("training_job", "step_duration_seconds_count").values()) == [2, 4]


def test_ranks_of_one_job_may_each_have_their_own_launch():
    node = Node()
    for rank in range(2):
        node.connect(hello(rank=rank, launch=f"pod{rank}"), step())
    assert steps_by_job(node) == {"job": 1}


def test_another_user_cannot_take_over_a_job_during_its_restart():
    node = Node()
    node.connect(hello(attempt="a"), step(), user=1000).close()
    node.connect(hello(attempt="a", totals={"steps": 99}), user=1001)
    node.connect(hello(attempt="b"), step(), user=1000)
    assert steps_by_job(node) == {"job": 2, "job~2": 99}


def test_a_tcp_peer_cannot_overwrite_a_users_device():
    node = Node()
    node.connect({"type": "device", "gpu": "npu", "utilization": 0.1}, user=1000)
    node.connect({"type": "device", "gpu": "npu", "utilization": 0.9}, user=None)
    assert (node.scrape().value("gpu_utilization_ratio"), node.refused) == (0.1, {"forbidden": 1})


def test_another_user_cannot_write_into_a_live_job():
    node = Node()
    owner = node.connect(hello(attempt="a"), step(), user=1000)
    node.connect(hello(attempt="a", totals={"steps": 99}), user=1001)
    node.connect(hello(rank=1), step(), user=1001)
    assert not owner.was_hung_up
    assert node.scrape().by("rank", "steps_total", training_job="job") == {"0": 1}


def test_ranks_that_end_are_forgotten_and_live_ones_are_not():
    node = Node(forget_after_seconds=100, jobs=(JobConfig(name="listed"),))
    node.connect(hello("finished"), step(), BYE)
    node.connect(hello("listed"), step()).close()
    node.connect(hello("quiet"), step())
    node.now += 99
    assert set(steps_by_job(node)) == {"finished", "listed", "quiet"}
    node.now += 2
    assert (
        set(steps_by_job(node))
        == set(node.scrape().by("training_job", "step_duration_seconds_sum"))
        == {"quiet"}
    )


def test_at_the_job_limit_ended_jobs_make_way_and_live_ones_do_not(monkeypatch):
    monkeypatch.setattr(registry, "MAX_JOBS", 2)
    node = Node()
    node.connect(hello("ended"), BYE)
    links = [node.connect(hello(name)) for name in ("a", "b", "c")]
    assert [link.was_hung_up for link in links] == [False, False, True]
    assert (set(steps_by_job(node)), node.refused) == ({"a", "b"}, {"too_many_jobs": 1})


def test_the_rank_limit(monkeypatch):
    monkeypatch.setattr(registry, "MAX_RANKS", 2)
    node = Node()
    assert [node.connect(hello(rank=rank)).was_hung_up for rank in range(3)] == [False, False, True]
    assert node.refused == {"too_many_ranks": 1}


def test_a_job_that_describes_itself_needs_no_config():
    node = Node()
    node.connect(
        hello(world_size=4, description={"parameters": 1000, "sharding": "zero3", "precision": "fp32"})
    )
    scrape = node.scrape()
    assert (scrape.value("memory_model_state_bytes"), scrape.value("memory_vs_ddp_ratio")) == (4000, 0.25)


def test_a_step_of_the_wall_clock_changes_no_duration():
    node = Node()
    node.connect(hello(), step(phases={"forward": 1}), BYE)
    node.wall_offset += 86400
    assert node.scrape().value("efficiency_compute_ratio") == 1


def test_hellos_past_the_deadline_wait_for_the_next_call_and_lose_nothing():
    node = Node()
    conversation = node.engine.connect(Peer(1000))
    conversation.receive(lines(hello(attempt="a"), step(), hello(attempt="b"), step()), until=node.now)
    for steps in (0, 1, 2):
        assert steps_by_job(node) == {"job": steps}
        conversation.receive(b"", until=node.now)

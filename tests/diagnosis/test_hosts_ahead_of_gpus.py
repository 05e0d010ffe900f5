"""Hangs and failures of ranks whose hosts run ahead of their GPUs."""

import pytest

from stepwatch.views.findings import grouped
from stepwatch.views.page import render_page
from stepwatch.views.status import status_of
from stepwatch.wire.limits import MAX_MESSAGE_LENGTH
from tests.support.simulation import Simulation

LIMIT = 30
CUDA_ERROR = {
    "type": "bye",
    "error": "AcceleratorError",
    "error_message": "CUDA error: an illegal memory access was encountered\n<b>Search</b> for it",
}


def host(issued, phase="other", **keys):
    return {"phase": phase, "groups": [{"group": "0", "issued": issued}], **keys}


def gpu(issued, reached, waiting, phase="other", busy=True, steps_behind=0):
    return {
        "phase": phase,
        "waiting": waiting,
        "groups": [{"group": "0", "issued": issued, "reached": reached}],
        "device": {"phase": "backward" if waiting else "forward", "steps_behind": steps_behind, "busy": busy},
    }


WAITS = gpu(12, 10, waiting=True)
STUCK = gpu(28, 9, waiting=False, steps_behind=4)
IDLE = gpu(9, 9, waiting=False, phase="data", busy=False)


def hung(heartbeats, last_words=None, **options):
    """Ranks with `last_words` say those once, while they still move, and then fall silent."""
    job = Simulation(
        options.pop("ranks", 2), hang_after_seconds=LIMIT, stall_after_seconds=LIMIT, **options
    ).train(60)
    job.wait(1, {rank: {**keys, "still_seconds": 0.1} for rank, keys in (last_words or {}).items()})
    return job.wait(LIMIT + 10, heartbeats)


@pytest.mark.parametrize(
    ("heartbeats", "last_words", "blamed"),
    [
        pytest.param({0: WAITS, 1: STUCK}, {}, {1}, id="the stuck GPU's host has issued more"),
        pytest.param({0: WAITS, 1: {**STUCK, "phase": "communication"}}, {}, {1}, id="it synchronises"),
        pytest.param({0: {**WAITS, "phase": "data"}, 1: STUCK}, {}, {1}, id="its peer's host is in data"),
        pytest.param({0: WAITS, 1: {**STUCK, "phase": "checkpoint"}}, {}, {1}, id="its host began to save"),
        pytest.param({0: WAITS, 1: IDLE}, {}, {1}, id="a stuck host"),
        pytest.param({0: WAITS, 1: gpu(28, 9, waiting=True)}, {}, {1}, id="all wait, and one is behind"),
        pytest.param({0: WAITS, 1: gpu(28, 10, waiting=True)}, {}, {0, 1}, id="all wait in one collective"),
        pytest.param({0: WAITS, 1: host(28)}, {}, {1}, id="only the peer tells of its GPU"),
        pytest.param({0: host(12), 1: STUCK}, {}, {1}, id="only the culprit tells of its GPU"),
        pytest.param({1: STUCK}, {0: host(3)}, {1}, id="a healthy host is silent"),
        pytest.param({1: IDLE}, {0: host(3, waiting=False)}, {1}, id="and was not waiting when last heard"),
        pytest.param({0: WAITS}, {1: host(28)}, {1}, id="the silent one, as its peer waits"),
        pytest.param({0: host(9, waiting=True)}, {1: host(9)}, {1}, id="the same from an older client"),
        pytest.param({0: host(9)}, {1: host(3)}, {0, 1}, id="silence alone"),
        pytest.param({0: host(9)}, {1: host(10)}, {0}, id="behind even a stale count"),
        pytest.param({}, {0: host(3), 1: host(9)}, {0, 1}, id="all are silent"),
    ],
)
def test_who_is_blamed(heartbeats, last_words, blamed):
    assert hung(heartbeats, last_words).moments == [{("hang", rank) for rank in blamed}]


def test_the_evidence_tells_a_stuck_gpu_from_a_stuck_host():
    job = hung({0: WAITS, 1: STUCK})
    evidence = job.evidence("hang", 1)
    assert "Its GPU is stuck in forward while its host is 4 steps ahead." in evidence
    assert "reached in group 0: 9 on rank 1; 10 on rank 0." in evidence
    assert job.node.scrape().by("rank", "rank_collectives_reached") == {"0": 10, "1": 9}
    assert job.value("rank_stalled_seconds", 1, phase="forward") > LIMIT
    assert "Its GPU is idle, and its host is stuck in data." in hung({0: WAITS, 1: IDLE}).evidence("hang", 1)


@pytest.mark.parametrize(("speaker", "moments"), [(WAITS, []), (STUCK, [{("hang", 0)}])])
def test_a_node_that_sees_part_of_a_job_leaves_a_silent_rank_to_prometheus(speaker, moments):
    job = hung({0: speaker}, {1: STUCK}, ranks=4, here=[0, 1])
    assert job.moments == moments
    assert job.node.scrape().by("rank", "rank_silent") == {"1": 1}
    assert job.value("rank_collectives_reached", 1) is None


@pytest.mark.parametrize("delay", [-0.2, 0, 8])
def test_a_cuda_error_leads_the_peer_that_the_launcher_killed(delay):
    job = Simulation(show_error_messages=True).train(10)
    ends = [lambda: job.links[1].send(CUDA_ERROR).close(), job.links[0].close]
    ends[delay < 0]()
    job.wait(abs(delay))
    ends[delay >= 0]()
    status = status_of(job.wait(5).node.snapshot())
    assert [(each.rank, each.follows_another) for each in status.findings] == [(1, False), (0, True)]
    assert "CUDA error: an illegal memory access" in grouped(status.findings)[0].evidence
    failed = status.jobs[0].ranks[1]
    assert (failed.state, failed.error_message) == ("lost", CUDA_ERROR["error_message"])
    assert b"&lt;b&gt;Search" in render_page(status)
    assert not any("illegal" in str(sample.labels) for sample in job.node.scrape().samples)


@pytest.mark.parametrize(
    ("error", "message", "first"),
    [
        ("RuntimeError", "Connection reset by peer", 1),
        ("DistBackendError", "NCCL error: remote process exited or there was a network error", 1),
        ("DistBackendError", "NCCL error in: all_reduce, unhandled cuda error", 0),
        ("RuntimeError", "mat1 and mat2 shapes cannot be multiplied", 0),
        ("ValueError", None, 0),
        (None, "out of samples", 0),
    ],
)
def test_an_error_leads_unless_it_is_about_a_dead_peer(error, message, first):
    job = Simulation().train(10)
    job.links[0].send({"type": "bye", "error": error, "error_message": message})
    job.wait(0.5).links[1].close()
    assert f"Rank {first} went first" in job.wait(5).evidence("rank_lost", 1 - first)


def test_a_long_message_is_cut_and_the_goodbye_counts():
    job = Simulation(1, show_error_messages=True).train(10)
    job.links[0].send({**CUDA_ERROR, "error_message": "CUDA error: out of memory" + "x" * 9000})
    (rank,) = status_of(job.wait(5).node.snapshot()).jobs[0].ranks
    assert (len(rank.error_message), job.node.refused) == (MAX_MESSAGE_LENGTH, {})
    assert rank.causes == ["out_of_memory", "rank_lost"]

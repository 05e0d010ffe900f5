"""Which trial a process belongs to, from hellos alone."""

from tests.support.daemon import hello, step
from tests.support.node import Node


def start(node, process, rank=0, size=None, index=0, command="train", sweep="sweep", keys=None, **trial):
    trial = {"sweep": sweep, "process": f"{process}.{rank}", "index": index, "command": command, **trial}
    keys = {"attempt": f"{process}.{rank}.{index}", "run": sweep, "world_size": size, **(keys or {})}
    return node.connect(hello("job", rank, trial=trial, **keys), step())


def end(*links, **bye):
    for link in links:
        link.send({"type": "bye", **bye}).close()


def steps_in(node):
    return {job.name: [rank.steps for rank in job.ranks] for job in node.status().jobs}


def test_launchers_in_turn_are_trials_whatever_their_sizes_and_the_order_of_their_ranks():
    node = Node()
    for number, ranks in enumerate([(0,), (1, 0), (0, 3, 2, 1), (1, 0)]):
        end(*[start(node, number, rank, len(ranks)) for rank in ranks])
    assert steps_in(node) == {
        "job": [1],
        "job/trial-2": [1] * 2,
        "job/trial-3": [1] * 4,
        "job/trial-4": [1] * 2,
    }


def test_launchers_side_by_side_keep_their_own_ranks():
    node = Node()
    for port, rank in (("1", 0), ("2", 1), ("2", 0), ("1", 1)):
        start(node, port, rank, 2, group=port).send(step(steps=10 * int(port)))
    assert steps_in(node) == {"job": [11, 11], "job/trial-2": [21, 21]}


def test_a_retry_takes_along_a_rank_that_had_finished_and_the_sweep_then_goes_on():
    node = Node()
    first = [start(node, "first", rank, 2) for rank in (0, 1)]
    end(first[0], error="OSError"), end(first[1])
    end(*[start(node, "retry", rank, 2) for rank in (0, 1)])
    end(*[start(node, "next", rank, 2, command="other") for rank in (0, 1)])
    assert steps_in(node) == {"job": [2, 2], "job/trial-2": [1, 1]}


def test_one_rank_may_be_a_model_ahead_of_its_peer():
    node = Node()
    for rank in (0, 1):
        for index in range(3):
            end(start(node, "loop", rank, 2, index))
    assert steps_in(node) == {"job": [1, 1], "job/trial-2": [1, 1], "job/trial-3": [1, 1]}


def test_trials_past_the_limit_share_a_job_with_no_keys():
    node = Node()
    for number in range(300):
        end(start(node, number, keys={"description": {"parameters": 1000}}))
    jobs = {job.name: job for job in node.status().jobs}
    rest = jobs["job/trial-101+"]
    assert (len(jobs), rest.ranks[0].steps, rest.description["parameters"]) == (101, 200, None)


def test_a_trial_is_named_after_its_owner_and_another_command_starts_again():
    node, keys = Node(), {"slurm_job": "42"}
    for sweep in ("monday", "tuesday"):
        for number in range(2):
            end(start(node, f"{sweep}{number}", sweep=sweep, keys=keys))
    assert steps_in(node) == {"job-42": [1], "job-42/trial-2": [1]}

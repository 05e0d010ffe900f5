import json

from tests.support.daemon import fetch
from tests.support.job_log import complaints
from tests.support.torch_jobs import printed_facts, run_job, torchrun, when_ended


def run(machine, daemon, command, **options):
    env = machine.environment(daemon)
    env.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(machine.gpus))))
    return run_job(daemon, [machine.python, *command], **options, **env)


def test_ddp_has_exact_bytes_and_takes_the_memory_that_it_takes_unwatched(machine, daemon):
    ranks, steps = min(machine.gpus, 2), 6

    def memory(watched):
        output, _ = run(
            machine, daemon, [*torchrun(ranks)[1:], *machine.script("ddp.py", steps)], watched=watched
        )
        return sorted(printed_facts(output), key=lambda facts: facts["rank"])

    bare, watched = memory(watched=False), memory(watched=True)
    print(f"bare {bare}\nwatched {watched}")
    scrape = when_ended(daemon, ranks)
    assert list(scrape.by("rank", "steps_total").values()) == [steps] * ranks
    reduced = scrape.by("rank", "collective_bytes_total", op="all_reduce")
    assert list(reduced.values()) == [steps * 256 * 256 * 4] * ranks
    assert len(bare) == ranks
    assert watched == bare


def test_graph_capture_survives_and_replays_are_steps(machine, daemon):
    bare, _ = run(machine, daemon, machine.script("graph.py"), watched=False)
    watched, errors = run(machine, daemon, machine.script("graph.py"))
    [losses] = printed_facts(bare)
    assert printed_facts(watched) == [losses]
    assert complaints(errors) == []
    assert when_ended(daemon).value("steps_total") == 9


def test_a_device_side_assert_is_a_failed_rank_with_that_error(machine, daemon):
    _, errors = run(machine, daemon, machine.script("bad_token.py"), code=1)
    when_ended(daemon)
    [rank] = json.load(fetch(f"{daemon.url}/api/v1/status"))["jobs"][0]["ranks"]
    assert rank["state"] == "lost"
    assert f"{rank['error']}: CUDA error" in errors
    assert complaints(errors) == []

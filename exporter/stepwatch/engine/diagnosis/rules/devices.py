"""A job that is not on the GPUs that it should be on."""

from collections import defaultdict

from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence

WITH_A_GPU = ("unused", "unreachable", "cpu_build")  # of the reasons for training on the CPU


def no_gpu(facts: RankFacts) -> Finding | None:
    rank = facts.rank
    if facts.is_current and not rank.is_warming_up and rank.setup.why_cpu in WITH_A_GPU:
        return Finding("no_gpu", evidence("no_gpu", why=rank.setup.why_cpu), is_certain=True)
    return None


def wrong_gpu(job: JobFacts) -> dict[int, Finding]:
    nodes: dict[object, dict[str, list[RankFacts]]] = defaultdict(lambda: defaultdict(list))
    for facts in job.ranks.values():
        hello = facts.rank.hello
        if facts.is_current and facts.steady and hello.gpu and facts.rank.setup.device == "cuda":
            nodes[hello.host, hello.node_ranks][hello.gpu].append(facts)
    return {n: each for users in nodes.values() for n, each in (_strays(users) | _sharers(users)).items()}


def _strays(users: dict[str, list[RankFacts]]) -> dict[int, Finding]:
    found = {}
    for rank in (facts.rank for ranks in users.values() for facts in ranks):
        if held := [(size, gpu) for gpu, size in rank.setup.other_gpus or () if gpu in users]:
            size, gpu = max(held)
            figures = evidence("memory_on_other_gpu", held_bytes=size, owner=users[gpu][0].rank.number)
            found[rank.number] = Finding("wrong_gpu", figures)
    return found


def _sharers(users: dict[str, list[RankFacts]]) -> dict[int, Finding]:
    found = {}
    for ranks in users.values():
        free = min(facts.rank.setup.visible_gpus or 0 for facts in ranks) - len(users)
        if len(ranks) < 2 or free < 1:
            continue
        numbers = [facts.rank.number for facts in ranks]
        for facts in ranks:
            assert facts.steady
            gain = facts.steady.busy_share() * (1 - 1 / min(len(ranks), 1 + free))
            figures = evidence("shared_gpu", ranks=numbers, free=free)
            found[facts.rank.number] = Finding("wrong_gpu", figures, cost=gain, gain=gain)
    return found

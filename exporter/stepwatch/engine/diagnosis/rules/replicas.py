"""Data-parallel ranks that exchange gradients too often or never, or that repeat each other's work."""

from collections import defaultdict

from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.wire.limits import LOCAL_STEPS

LEAST_SYNC_GAIN = 0.02
LEAST_STEPS = 10  # of a job that has ended with no exchange
LEAST_MARKS = 3  # of 16 bits each
_SHARDING = ("fsdp1", "fsdp2", "deepspeed")
_SPLITTING = ("send", "recv", "all_to_all")


def redundant_sync(job: JobFacts) -> dict[int, Finding]:
    """Sharded gradients are left alone: holding them back for the whole step would take their memory."""
    found = {}
    for number, facts in job.ranks.items():
        spec, steady, times = facts.expectation.spec, facts.steady, _reductions(facts)
        micro_batches = spec.gradient_accumulation
        if steady is None or micro_batches < 2 or times < 1.5 or spec.model_parallel > 1:
            continue
        if _framework(facts) != "ddp" and abs(times / micro_batches - 1) > 0.05:  # they may be activations
            continue
        times = min(round(times), micro_batches)
        wait = job.waits.transfer / job.waits.step if job.waits else steady.cost_of("communication").share
        if (gain := wait * (1 - 1 / times)) > facts.bar("redundant_sync", LEAST_SYNC_GAIN):
            figures = evidence("redundant_sync", times=times, gain=gain, is_ddp=_framework(facts) == "ddp")
            found[number] = Finding("redundant_sync", figures, cost=gain, gain=gain)
    return found


def ranks_diverge(job: JobFacts) -> dict[int, Finding]:
    """Until it ends, a job gets as long as local SGD may take to average its weights for the first time."""
    if len({facts.rank.setup.gradient_bytes for facts in job.ranks.values()}) > 1:  # they are no replicas
        return {}
    found = {}
    for number, facts in job.ranks.items():
        rank, spec = facts.rank, facts.expectation.spec
        if rank.setup.exchanges is not False or not facts.is_current or rank.attempt.has_graphs:
            continue
        is_due = rank.attempt.steps >= (LOCAL_STEPS if rank.status == "running" else LEAST_STEPS)
        if is_due and _framework(facts) not in _SHARDING and spec.model_parallel == 1:
            figures = evidence("ranks_diverge", ranks=job.world_size, is_ddp=_framework(facts) == "ddp")
            found[number] = Finding("ranks_diverge", figures)
    return found


def duplicate_data(job: JobFacts) -> dict[int, Finding]:
    marks = {
        number: dict(own)
        for number, facts in job.ranks.items()
        if facts.is_current and len(own := facts.rank.setup.batch_marks or ()) >= LEAST_MARKS
    }
    steps = sorted(set.intersection(*map(set, marks.values()))) if marks else []
    alike: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)  # the ranks, each with its replica
    for number in marks if len(steps) >= LEAST_MARKS else ():
        if (replica := _replica(job.ranks[number])) is not None:
            alike[tuple(marks[number][step] for step in steps)][number] = replica
    found: dict[int, Finding] = {}
    for ranks in alike.values():
        if (copies := len(set(ranks.values()))) > 1:
            gain = 1 - 1 / copies
            figures = evidence("duplicate_data", ranks=list(ranks), share=gain)
            found |= dict.fromkeys(ranks, Finding("duplicate_data", figures, cost=gain, gain=gain))
    return found


def _framework(facts: RankFacts) -> str | None:
    """Not the default of a job that names none."""
    spec = facts.expectation.spec
    return spec.framework if "framework" in spec.stated else None


def _replica(facts: RankFacts) -> int | None:
    """Its place on the data axis. None where the script may split the model or its rows in its own way."""
    rank, place = facts.rank, facts.rank.hello.coordinates
    is_split = any(op in rank.attempt.operations for op in _SPLITTING)
    if is_split and facts.expectation.spec.model_parallel == 1:
        return None
    if place:
        return None if place.pipeline else place.data  # a later stage is fed activations, and no data
    times = _reductions(facts)
    is_averaged = round(times) in (1, facts.expectation.spec.gradient_accumulation)
    is_alone = rank.setup.exchanges is False
    return rank.number if is_alone or (is_averaged and abs(times - round(times)) < 0.05) else None


def _reductions(facts: RankFacts) -> float:
    """The bytes that a step all-reduces, as a multiple of its gradients."""
    steady, gradients = facts.steady, facts.rank.setup.gradient_bytes
    if steady is None or not gradients or not facts.rank.setup.exchanges:
        return 0.0
    reduced = sum([each.operations.get("all_reduce", {}).get("bytes", 0.0) for each in steady.slices])
    return reduced / steady.steps / gradients

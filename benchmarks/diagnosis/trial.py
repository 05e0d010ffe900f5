"""Plays a job to an engine with the default thresholds, in simulated time."""

from benchmarks.diagnosis.jobs import CAUSES, Job
from stepwatch.config import Config
from stepwatch.engine import Clock, Engine, Peer
from stepwatch.wire.messages import Hello, Place, Step

TICKS_APART_SECONDS, TICKS_APART_STEPS = 6.0, 4  # a daemon ticks more often, which would take hours here
Found = dict[str, set[int]]  # the ranks of each cause


def findings_of(job: Job) -> Found:
    """All that ever held."""
    now = ticked_at = 0.0
    engine = Engine(Config(), Clock(lambda: now, lambda: now))
    links = [engine.connect(Peer()) for _ in range(job.size)]
    for rank, link in enumerate(links):
        stage, replica = divmod(rank, job.replicas)
        keys = {"pipeline_parallel": job.stages, "gradient_accumulation": job.micro_batches}
        place = Place(data=replica, pipeline=stage)
        link.apply(Hello(1, "job", rank, job.size, description=keys, coordinates=place))
    for number, (length, ranks) in enumerate(job.steps(), 1):
        now += length
        for link, phases in zip(links, ranks, strict=True):
            link.apply(Step(seconds=length, step=number, phases=phases))
        if now - ticked_at >= TICKS_APART_SECONDS and number % TICKS_APART_STEPS == 0:
            ticked_at = now
            for _ in engine.tick():
                pass
    if any((failures := engine.snapshot().rule_failures).values()):
        raise RuntimeError(f"rules failed: {failures}")
    found: Found = {}
    for _, rank, finding in engine.findings():
        found.setdefault(finding.cause, set()).add(rank)
    return found


def is_named(job: Job, found: Found) -> bool:
    """The cause is found, on exactly the ranks at fault if there are any, and no other is a straggler."""
    ranks = found.get(CAUSES[job.fault or ""])
    is_fair = found.get("straggler", set()) <= job.culprits
    return bool(ranks) and is_fair and (not job.culprits or ranks == job.culprits)

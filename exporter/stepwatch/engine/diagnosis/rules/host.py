"""The host's memory and its cores."""

from stepwatch.engine.diagnosis.analysis.steady import ENOUGH_OF_WINDOW
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.state.growth import Growth

REACH = 500  # growth is projected at most this many times as far as it has been seen
NEARLY_ALWAYS = 0.85
WAITS_A_RUN = 2  # beyond what a rank that merely has more work meets on a busy host
THROTTLED_PERIODS = 0.5
BUSY_GPU = 0.9


def host_memory(job: JobFacts) -> dict[int, Finding]:
    hosts: dict[str | None, list[RankFacts]] = {}
    for _, facts in sorted(job.ranks.items()):
        if facts.is_current:
            hosts.setdefault(facts.rank.hello.host, []).append(facts)
    found: dict[int, Finding] = {}
    for ranks in hosts.values():
        for number, finding in (*_growing_ranks(ranks).items(), *_growing_shared_memory(ranks).items()):
            if number not in found or (finding.seconds_left or 0) < (found[number].seconds_left or 0):
                found[number] = finding
    return found


def _growing_ranks(ranks: list[RankFacts]) -> dict[int, Finding]:
    """The ranks of a host use up its memory together."""
    growing = [(facts, growth) for facts in ranks if (growth := facts.rank.host.memory.growth)]
    found = {}
    for facts, growth in growing:
        host = facts.rank.host.latest
        if host.free_bytes is None or host.limit_bytes is None or host.memory_bytes is None:
            continue
        rate = sum(
            each.rate for peer, each in growing if peer.rank.host.latest.limit_bytes == host.limit_bytes
        )
        if _is_near(facts, left := host.free_bytes / rate, growth):
            sizes = {"held": host.memory_bytes, "free": host.free_bytes, "limit": host.limit_bytes}
            figures = evidence("host_memory", rate=growth.rate, left=left, **sizes)
            found[facts.rank.number] = Finding("host_memory", figures, left, is_certain=True)
    return found


def _growing_shared_memory(ranks: list[RankFacts]) -> dict[int, Finding]:
    """Files there have no owner, so it goes on the rank that grows most, or else on the host's first."""
    facts = max(ranks, key=lambda each: each.rank.host.memory.growth or Growth(0.0, 0.0))
    growth, host = facts.rank.host.shared_memory.growth, facts.rank.host.latest
    if growth is None or host.shm_bytes is None or host.shm_free_bytes is None:
        return {}
    free = host.shm_free_bytes if host.free_bytes is None else min(host.shm_free_bytes, host.free_bytes)
    if not _is_near(facts, left := free / growth.rate, growth):
        return {}
    figures = evidence("shared_memory", rate=growth.rate, held=host.shm_bytes, free=free, left=left)
    return {facts.rank.number: Finding("host_memory", figures, left, is_certain=True)}


def _is_near(facts: RankFacts, left: float, growth: Growth) -> bool:
    horizon = min(facts.config.thresholds.leak_horizon_seconds, REACH * growth.seconds)
    return facts.bar("host_memory", left) <= horizon


def cpu_starved(facts: RankFacts) -> Finding | None:
    """Every rank on a busy host waits now and then, so there must also be a sign that the job pays for it."""
    use, steady, config = facts.rank.host, facts.steady, facts.config
    if not facts.is_training or not steady or use.training_seconds < ENOUGH_OF_WINDOW * config.window_seconds:
        return None
    host, waiting, running = use.latest, use.share("waiting_seconds"), use.share("running_seconds")
    workers = facts.rank.setup.loader_workers
    is_late = not facts.found.keys().isdisjoint(("straggler", "slowdown"))
    telemetry = facts.gpu.reading.telemetry if facts.gpu else None
    is_gpu_fed = bool(telemetry and (telemetry.utilization or 0) >= BUSY_GPU)
    throttled = use.share("throttled_periods", of="periods")
    if host.quota_cores and throttled >= facts.bar("cpu_starved", THROTTLED_PERIODS):
        is_tight = host.quota_cores <= 1 and not is_gpu_fed
        if is_tight or is_late or "input_bound" in facts.found:
            return Finding(
                "cpu_starved", evidence("cpu_quota", cores=host.quota_cores, share=throttled, workers=workers)
            )
    if waiting < facts.bar("cpu_starved", config.thresholds.cpu_wait_share):
        return None
    is_tight = (host.cores == 1 or waiting >= facts.bar("cpu_starved", NEARLY_ALWAYS)) and not is_gpu_fed
    is_costly = is_tight or (is_late and waiting >= facts.bar("cpu_starved", WAITS_A_RUN * running))
    if not is_costly or waiting * steady.seconds / steady.steps < LEAST_COST_SECONDS:
        return None
    figures = evidence("cpu_starved", waiting=waiting, running=running, cores=host.cores, workers=workers)
    return Finding("cpu_starved", figures, cost=waiting, gain=waiting)

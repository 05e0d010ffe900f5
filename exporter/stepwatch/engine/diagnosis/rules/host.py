"""The host's memory and its cores."""

from stepwatch.engine.diagnosis.analysis.steady import ENOUGH_OF_WINDOW
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.growth import Growth
from stepwatch.views.words import duration, size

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
            evidence = (
                f"Its host memory, with its loader workers', grows by {size(growth.rate * 60)} a minute, "
                f"and is at {size(host.memory_bytes)}. The {size(host.free_bytes)} that is left of "
                f"{size(host.limit_bytes)} runs out in {duration(left)}."
            )
            advice = (
                "Save a checkpoint. Look for a list or a cache that grows with each step, "
                "and for a dataset of Python objects, which each loader worker slowly copies."
            )
            found[facts.rank.number] = Finding("host_memory", evidence, advice, left, is_certain=True)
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
    evidence = (
        f"/dev/shm on its host grows by {size(growth.rate * 60)} a minute, and holds {size(host.shm_bytes)}. "
        f"The {size(free)} that is left for it runs out in {duration(left)}."
    )
    advice = "Save a checkpoint. Look for files left in /dev/shm, and for a loader's batches that are kept."
    return {facts.rank.number: Finding("host_memory", evidence, advice, left, is_certain=True)}


def _is_near(facts: RankFacts, left: float, growth: Growth) -> bool:
    horizon = min(facts.config.thresholds.leak_horizon_seconds, REACH * growth.seconds)
    return facts.bar("host_memory", left) <= horizon


def cpu_starved(facts: RankFacts) -> Finding | None:
    """Every rank on a busy host waits now and then, so there must also be a sign that the job pays for it."""
    use, steady, config = facts.rank.host, facts.steady, facts.config
    if not facts.is_training or not steady or use.training_seconds < ENOUGH_OF_WINDOW * config.window_seconds:
        return None
    host, waiting, running = use.latest, use.share("waiting_seconds"), use.share("running_seconds")
    is_late = not facts.found.keys().isdisjoint(("straggler", "slowdown"))
    telemetry = facts.gpu.reading.telemetry if facts.gpu else None
    is_gpu_fed = bool(telemetry and (telemetry.utilization or 0) >= BUSY_GPU)
    throttled = use.share("throttled_periods", of="periods")
    if host.quota_cores and throttled >= facts.bar("cpu_starved", THROTTLED_PERIODS):
        is_tight = host.quota_cores <= 1 and not is_gpu_fed
        if is_tight or is_late or "input_bound" in facts.found:
            return Finding(
                "cpu_starved",
                f"Its cgroup may use {_cores(host.quota_cores)}, and is throttled in {throttled:.0%} "
                "of the scheduler's periods.",
                "Raise the CPU limit, or use fewer loader workers and a lower OMP_NUM_THREADS.",
            )
    if waiting < facts.bar("cpu_starved", config.thresholds.cpu_wait_share):
        return None
    is_tight = (host.cores == 1 or waiting >= facts.bar("cpu_starved", NEARLY_ALWAYS)) and not is_gpu_fed
    is_costly = is_tight or (is_late and waiting >= facts.bar("cpu_starved", WAITS_A_RUN * running))
    if not is_costly or waiting * steady.seconds / steady.steps < LEAST_COST_SECONDS:
        return None
    allowed = f" It may run on {_cores(host.cores)}." if host.cores else ""
    return Finding(
        "cpu_starved",
        f"Its training thread waits for a core {waiting:.0%} of the time, and runs {running:.0%}.{allowed}",
        "Look for other processes on its cores, and check its CPU binding, "
        "the number of loader workers and OMP_NUM_THREADS.",
        cost=waiting,
    )


def _cores(count: float) -> str:
    return f"{count:.3g} core{'s' * (count != 1)}"

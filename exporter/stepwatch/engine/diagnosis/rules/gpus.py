"""The GPU is slowing the rank, or is faulty."""

from stepwatch.devices.reading import SEVERE_REASONS
from stepwatch.engine.diagnosis.analysis.gpu_history import LOW_CLOCK
from stepwatch.engine.diagnosis.analysis.history import Speed
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence


def throttled(facts: RankFacts, job: JobFacts) -> Finding | None:
    gpu, latest = facts.gpu, facts.latest
    if gpu is None or gpu.throttle is None or latest is None or not facts.is_training:
        return None
    throttle, speed = gpu.throttle, Speed.of(latest, 0.5)
    usual_hertz = gpu.usual_hertz or gpu.reading.max_clock_hertz.get("sm")
    usual = facts.history.usual
    if is_by_peer := usual is None or facts.history.usual_until > throttle.since:  # never seen at full speed
        peer_steps = job.unthrottled_rank.latest if job.unthrottled_rank else None
        usual = Speed.of(peer_steps, 0.5) if peer_steps else None
    if usual:
        bar = facts.bar("throttled", facts.config.thresholds.throttled)
        if speed.compute <= usual.compute * speed.load_over(usual) * (1 + bar):
            return None
    elif not (
        throttle.reasons & SEVERE_REASONS and 0 < (throttle.hertz or 0) < LOW_CLOCK * (usual_hertz or 0)
    ):
        return None  # with nothing to compare, only so low a clock is proof
    figures = {"throttle": throttle, "usual_hertz": usual_hertz, "is_by_peer": is_by_peer}
    compute = usual and (usual.compute, speed.compute)
    gain = (
        min(1.0, (speed.compute - usual.compute * speed.load_over(usual)) / speed.step)
        if usual and speed.step
        else None
    )
    return Finding("throttled", evidence("throttled", compute=compute, **figures), gain=gain)


def gpu_fault(facts: RankFacts) -> Finding | None:
    gpu = facts.gpu
    if gpu is None or facts.rank.status in ("finished", "terminated"):
        return None
    since, reading = facts.now - facts.config.forget_after_seconds, gpu.reading
    ages = {error: facts.now - at for error, at in gpu.errors_at.items() if at >= since}
    action = None if reading.recovery_action == "none" else reading.recovery_action
    if not (ages or gpu.is_down or action or reading.row_remap_failed):
        return None
    figures = evidence("gpu_fault", gpu=reading, error_ages=ages, is_down=gpu.is_down, action=action)
    return Finding("gpu_fault", figures)

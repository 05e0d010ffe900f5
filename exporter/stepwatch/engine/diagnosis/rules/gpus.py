"""The GPU is slowing the rank, or is faulty."""

from stepwatch.devices.reading import SEVERE_REASONS
from stepwatch.engine.diagnosis import wording
from stepwatch.engine.diagnosis.analysis.gpu_history import LOW_CLOCK
from stepwatch.engine.diagnosis.analysis.history import Speed
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.views.words import duration


def throttled(facts: RankFacts, job: JobFacts) -> Finding | None:
    gpu, latest = facts.gpu, facts.latest
    if gpu is None or gpu.throttle is None or latest is None or not facts.is_training:
        return None
    throttle, speed = gpu.throttle, Speed.of(latest, 0.5)
    usual_hertz = gpu.usual_hertz or gpu.reading.max_clock_hertz.get("sm")
    usual, whose = facts.history.usual, "before"
    if usual is None or facts.history.usual_until > throttle.since:  # never seen at full speed
        peer_steps = job.unthrottled_rank.latest if job.unthrottled_rank else None
        usual, whose = Speed.of(peer_steps, 0.5) if peer_steps else None, "on a peer"
    if usual:
        bar = facts.bar("throttled", facts.config.thresholds.throttled)
        if speed.compute <= usual.compute * speed.load_over(usual) * (1 + bar):
            return None
        cost = f" Compute takes {duration(speed.compute)} a step against {duration(usual.compute)} {whose}."
    elif (
        throttle.reasons & SEVERE_REASONS
        and throttle.hertz
        and throttle.hertz < LOW_CLOCK * (usual_hertz or 0)
    ):
        cost = ""  # with nothing to compare, so low a clock is proof enough
    else:
        return None
    clock = f" at {throttle.hertz / 1e6:.0f} MHz" if throttle.hertz else ""
    clock += f", down from {usual_hertz / 1e6:.0f}" if clock and usual_hertz else ""
    return Finding(
        "throttled",
        f"Its GPU is throttled ({wording.reasons(throttle.reasons)}){clock}.{cost}",
        "Check the node's cooling and power supply, and the limits in `nvidia-smi -q -d POWER,CLOCK`.",
    )


def gpu_fault(facts: RankFacts) -> Finding | None:
    gpu = facts.gpu
    if gpu is None or facts.rank.status in ("finished", "terminated"):
        return None
    signs = [
        f"it reported {error} {duration(facts.now - at)} ago"
        for error, at in gpu.errors_at.items()
        if facts.now - at <= facts.config.forget_after_seconds
    ]
    if gpu.is_down:
        signs.append("it does not answer NVML")
    if gpu.reading.recovery_action not in (None, "none"):
        signs.append(f"the driver asks for a {wording.reasons([gpu.reading.recovery_action or ''])}")
    if gpu.reading.row_remap_failed:
        signs.append("it could not remap a bad row of memory")
    if not signs:
        return None
    return Finding(
        "gpu_fault",
        f"{gpu.reading.identity.uuid} is faulty: {'; '.join(signs)}.",
        "Drain the node, read dmesg, reset the GPU, and restart the job from a checkpoint elsewhere.",
    )

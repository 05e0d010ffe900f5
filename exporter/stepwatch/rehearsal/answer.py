"""From the played ranks' outcomes to one answer, which is also a plan."""

from dataclasses import replace

from stepwatch.jobspec import JobConfig
from stepwatch.model.flop import flop_per_token, token_cost
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.planner import CONTEXT_BYTES
from stepwatch.model.memory.prediction import Prediction
from stepwatch.model.peak import COMPONENTS, Peak, verdict
from stepwatch.model.state import model_state_bytes, vs_ddp_ratio
from stepwatch.planning.outcome import Answer, NcclAllowance, Outcome
from stepwatch.planning.plan import Fit, Plan
from stepwatch.planning.speed import RunSize
from stepwatch.planning.target import Target
from stepwatch.rehearsal.remedies import remedies
from stepwatch.rehearsal.speed import time_step
from stepwatch.views.stacks import place_of
from stepwatch.views.words import counted, size


def answer_of(name: str, outcomes: list[Outcome], target: Target, run: RunSize) -> Answer:
    highest = max(outcomes, key=lambda outcome: outcome.peak_allocated_bytes)
    job = JobConfig(name)
    spec = job.resolve(_description(outcomes))
    short_by = max(outcome.short_by_bytes for outcome in outcomes)
    overdraft = max(outcome.overdraft_bytes for outcome in outcomes) if is_complete(outcomes) else None
    peak = Peak(
        phase=highest.peak_phase,
        moment=place_of(highest.peak_stack),
        components={component: highest.components.get(component, 0) for component in COMPONENTS},
        phase_bytes=highest.phase_peak_bytes,
        device_low_bytes=highest.peak_reserved_bytes + CONTEXT_BYTES[0],
        device_high_bytes=highest.peak_reserved_bytes + CONTEXT_BYTES[1] + highest.nccl.bytes,
    )
    flop = highest.counted_flop or _flop_per_step(spec, outcomes[0])
    timed = time_step(outcomes, spec, target, flop, run)
    speed = timed.speed
    assumptions = (
        *(sentence for outcome in outcomes for sentence in outcome.assumptions),
        *_nccl_assumption(highest.nccl),
        *timed.assumptions,
        *target.assumptions,
    )
    plan = Plan(
        job=job,
        spec=replace(spec, warnings=()),
        prediction=Prediction(peak),
        model_state_bytes=model_state_bytes(spec),
        vs_ddp_ratio=vs_ddp_ratio(spec),
        flop_per_token=flop_per_token(spec),
        missing_keys=(),
        assumptions=tuple(dict.fromkeys(assumptions)),
        fit=Fit(target, verdict(short_by, overdraft)),
    )
    why_no_speed = "much of it has no cost model" if speed and speed.step.seconds is None else timed.why_not
    outside = CONTEXT_BYTES[1] + highest.nccl.bytes
    would_fit = remedies(spec, peak, outside, target.memory_bytes) if short_by or overdraft else None
    return Answer(plan, outcomes, highest, short_by, flop, speed, why_no_speed, would_fit)


def is_complete(outcomes: list[Outcome]) -> bool:
    return all(outcome.has_state_met_backward for outcome in outcomes)


def _nccl_assumption(nccl: NcclAllowance) -> list[str]:
    used = counted(nccl.communicators, "communicator")
    if nccl.peers:
        used += f" and direct messages with {counted(nccl.peers, 'peer')}"
    return [f"NCCL's buffers are not measured: up to {size(nccl.bytes)} is allowed, for {used}"] * bool(
        nccl.bytes
    )


def _description(outcomes: list[Outcome]) -> dict[str, object]:
    """The first stage knows the batch, and each stage its own parameters."""
    keys = {
        key: value for outcome in reversed(outcomes) for key, value in (outcome.description or {}).items()
    }
    stages = {
        (outcome.coordinates or {}).get("pipeline"): outcome.stage for outcome in outcomes if outcome.stage
    }
    if stages and len(stages) == keys.get("pipeline_parallel"):
        keys |= {
            key: sum(stage.get(key, 0) for stage in stages.values())
            for key in ("parameters", "trainable_parameters")
        }
    return {**keys, "world_size": outcomes[0].world_size or 1}


def _flop_per_step(spec: JobSpec, first: Outcome) -> float | None:
    cost, step = token_cost(spec), first.last_step
    if cost is None or step is None or not step.tokens or not step.steps:
        return None
    row_length = step.token_pairs / step.tokens if step.token_pairs else None
    return cost.of_rank(spec.mesh, step.tokens / step.steps, row_length)

"""From a job to its prediction."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from stepwatch.model.adapters import adapted, adapter_parameters
from stepwatch.model.architecture import Architecture
from stepwatch.model.fsdp import ZERO_STAGES, FsdpConfig
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.assumptions import assumptions_of
from stepwatch.model.memory.attention import Batch
from stepwatch.model.memory.blocks import blocks_of, shared_inputs
from stepwatch.model.memory.fsdp_layouts import Fsdp1, Fsdp2
from stepwatch.model.memory.layout import Layout
from stepwatch.model.memory.megatron import megatron_assumptions, megatron_stages
from stepwatch.model.memory.parallel import parallel_assumptions, parallel_stages, why_not_split
from stepwatch.model.memory.prediction import Prediction, Stage, StageMemory
from stepwatch.model.memory.reference import with_reference
from stepwatch.model.memory.step import Moment, moments, resting_bytes
from stepwatch.model.memory.zero_layouts import ZeroWithShardedWeights, ZeroWithWholeWeights
from stepwatch.model.peak import COMPONENTS, Peak
from stepwatch.model.plain_state import fsdp_config, plain_state_bytes, reference_bytes
from stepwatch.model.tuning import why_not_tuned

ALL_STATE = "all of the model state at once"
MIB = 2**20
CONTEXT_BYTES = (742 * MIB, 830 * MIB)  # CUDA's own, least and most measured
NCCL_ALLOWANCE_BYTES = 1024 * MIB
NEGLIGIBLE_SHARE = 0.001  # of the parameters, as a loss module's own are
PHASES = ("forward", "backward", "optimizer")
# The caching allocator holds more than is in use. Most of the excess is blocks that short-lived tensors left.
LEAST_SLACK_OF_PEAK, MOST_SLACK_OF_PEAK, MOST_SLACK_OF_SHORT_LIVED = 0.01, 0.15, 0.35


def predict(spec: JobSpec) -> Prediction:
    if spec.rehearsed:
        return Prediction(spec.rehearsed.peak, assumptions=("the peak is that of the job's rehearsal",))
    model, config = spec.architecture, fsdp_config(spec)
    if spec.blocker:
        return Prediction(None, spec.blocker)
    if model is None:
        remedy = "`stepwatch rehearse` measures it" if "model" in spec.given else "give `model`"
        return Prediction(None, f"model state only: the architecture is not known; {remedy}")
    if spec.lora_rank and not any(adapted(model, spec.lora_targets)):
        targets = ", ".join(spec.lora_targets)
        return Prediction(None, f"lora_targets names no layer of a {model.family.name} model: {targets}")
    if config is None:
        return Prediction(None, f"{spec.sharding} needs world_size, and hybrid sharding shard_size too")
    if why := _why_no_peak(spec, config, model):
        return Prediction(None, f"model state only: {why}")
    if spec.framework == "megatron":
        stages = megatron_stages(spec, model)
        if isinstance(stages, str):
            return Prediction(None, stages)
        return _prediction(spec, stages, None, megatron_assumptions(spec, model))
    if spec.mesh.is_split:
        assumptions = (*parallel_assumptions(spec, model), *assumptions_of(spec, model))
        return _prediction(spec, parallel_stages(spec, config, model), None, assumptions)
    batch, is_dpo = Batch.of(spec), spec.objective == "dpo"
    batch = replace(batch, sequences=batch.sequences * (2 if is_dpo else 1))
    layout = _layout_type(spec)(spec, config, model, blocks_of(spec, model, batch))
    step = list(moments(layout, *shared_inputs(spec, model, batch)))
    stage = StageMemory(len(model.layers), resting_bytes(layout), step)
    if is_dpo:
        stage = with_reference(stage, layout, config, batch)
    stage = _with_all_state(stage, plain_state_bytes(spec, config) or 0)
    return _prediction(spec, [stage], layout.host_bytes(), assumptions_of(spec, model))


def _with_all_state(memory: StageMemory, state_bytes: int) -> StageMemory:
    """Model state adds up parts that may never meet, as FSDP2 frees whole weights while gradients appear."""
    beyond = state_bytes - memory.resting.total()
    floor = Moment("backward", ALL_STATE, Counter(gradients=max(0, beyond)))
    return memory._replace(moments=[floor, *memory.moments])


def _holds_others(spec: JobSpec, config: FsdpConfig, model: Architecture) -> bool:
    """A live job's second model is DPO's reference if it is frozen, and as large as one would be."""
    others = spec.other_models
    if others is None or others.parameters <= NEGLIGIBLE_SHARE * model.parameters:
        return False
    expected = reference_bytes(spec, config) or 0
    return (
        bool(others.trainable_parameters)
        or not math.isclose(others.state_bytes or 0, expected, rel_tol=0.02)
        or not expected
    )


def _why_no_peak(spec: JobSpec, config: FsdpConfig, model: Architecture) -> str | None:
    if model.unmodelled:
        return f"{model.unmodelled}; `stepwatch rehearse` measures it"
    if _holds_others(spec, config, model):
        return "the job holds other models beside the one that is described"
    if model.library == "megatron" and spec.framework != "megatron":
        return "Megatron's kernels are not known; `framework: megatron` plans for Transformer Engine's"
    if model.library == "script":
        return "the script splits the model in its own way; give the job's `model` or `rehearsal`"
    if missing := spec.missing_batch_keys:
        return f"give {' and '.join(missing)}"
    if not spec.lora_rank and (spec.trainable_parameters or 0) < 0.9 * (spec.parameters or 0):
        return "some weights are frozen, and it is not known which"
    if spec.lora_rank and spec.framework != "megatron":
        adapters = adapter_parameters(model, spec.lora_rank, spec.lora_targets)
        if (spec.trainable_parameters or 0) > adapters + NEGLIGIBLE_SHARE * model.parameters:
            return "weights beside the adapters are trained, and it is not known which"
        if (spec.trainable_parameters or adapters) < 0.9 * adapters:
            return "fewer layers have adapters than lora_targets says, and it is not known which"
    if why := why_not_tuned(spec):
        return why
    if spec.framework != "megatron" and spec.mesh.is_split:
        return why_not_split(spec, model)
    return None


def _layout_type(spec: JobSpec) -> type[Layout]:
    if spec.framework == "deepspeed":
        return ZeroWithShardedWeights if ZERO_STAGES[spec.sharding] == 3 else ZeroWithWholeWeights
    return {"fsdp1": Fsdp1, "fsdp2": Fsdp2}.get(spec.framework, Layout)


def _prediction(
    spec: JobSpec, memories: list[StageMemory], host_bytes: int | None, assumptions: Iterable[str]
) -> Prediction:
    stages = tuple(Stage(memory.layers, _peak(memory, spec)) for memory in memories)
    peaks = [stage.peak for stage in stages]
    # The verdict must hold for every stage, and the one with the most slack need not have the highest peak.
    highest = replace(
        max(peaks, key=lambda peak: peak.allocated_bytes),
        device_high_bytes=max(peak.device_high_bytes for peak in peaks),
    )
    return Prediction(highest, None, host_bytes or None, tuple(assumptions), stages)


def _peak(memory: StageMemory, spec: JobSpec) -> Peak:
    resting = memory.resting
    rising = sorted(memory.moments, key=lambda moment: moment.held.total())
    highest = rising[-1]
    components = resting + highest.held
    allocated = components.total()
    most_slack = MOST_SLACK_OF_PEAK * allocated + MOST_SLACK_OF_SHORT_LIVED * highest.held.total()
    by_phase = {moment.phase: resting.total() + moment.held.total() for moment in rising}
    return Peak(
        phase=highest.phase,
        moment=highest.name,
        components={name: components[name] for name in COMPONENTS},
        phase_bytes={phase: by_phase[phase] for phase in PHASES if phase in by_phase},
        device_low_bytes=int(allocated * (1 + LEAST_SLACK_OF_PEAK)) + CONTEXT_BYTES[0],
        device_high_bytes=int(allocated + most_slack)
        + CONTEXT_BYTES[1]
        + NCCL_ALLOWANCE_BYTES * (spec.world_size > 1),
    )

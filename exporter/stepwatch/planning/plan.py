"""Everything that is said of one job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from stepwatch.jobspec import JobConfig
from stepwatch.model import peak
from stepwatch.model.choices import written
from stepwatch.model.fit import search
from stepwatch.model.fit.advice import Change, cheapest_changes
from stepwatch.model.fit.layouts import FittingLayout, fitting_layouts
from stepwatch.model.fit.trials import Trials
from stepwatch.model.flop import flop_per_token
from stepwatch.model.job import JobSpec
from stepwatch.model.memory import predict
from stepwatch.model.memory.prediction import Prediction
from stepwatch.model.state import model_state_bytes, vs_ddp_ratio
from stepwatch.planning.defaults import defaults_used
from stepwatch.planning.target import Target


@dataclass(frozen=True)
class Fit:
    target: Target
    verdict: peak.Verdict | None  # None with no peak, unless model state alone rules the GPU out
    largest_micro_batch: search.Limit | None = None
    fewest_gpus: search.Limit | None = None
    fewest_gpus_for_state: int | None = None  # only where there is no peak
    changes: tuple[Change, ...] = ()
    layouts: tuple[FittingLayout, ...] | None = None  # None where none were sought


@dataclass(frozen=True)
class Plan:
    job: JobConfig
    spec: JobSpec
    prediction: Prediction
    model_state_bytes: int | None
    vs_ddp_ratio: float | None
    flop_per_token: float | None
    missing_keys: tuple[str, ...]  # what a peak needs
    assumptions: tuple[str, ...]
    fit: Fit | None
    defaults: Mapping[str, object] = field(default_factory=dict)


def make_plan(job: JobConfig, target: Target | None) -> Plan:
    spec = job.resolve()
    prediction, state = predict(spec), model_state_bytes(spec)
    is_other_method = (
        job.recipe is not None and job.recipe.blocker is not None
    )  # its state would be a guess too
    defaults = defaults_used(spec, has_planned_peak=bool(prediction.peak and not spec.rehearsed))
    assumptions = (
        *([prediction.why_no_peak] if prediction.why_no_peak else []),
        *spec.warnings,
        *(job.recipe.assumptions if job.recipe else ()),
        *_defaults(job, spec, defaults),
        *prediction.assumptions,
        *(target.assumptions if target else ()),
    )
    return Plan(
        job=job,
        spec=spec,
        prediction=prediction,
        model_state_bytes=None if is_other_method else state,
        vs_ddp_ratio=None if is_other_method else vs_ddp_ratio(spec),
        flop_per_token=None if is_other_method else flop_per_token(spec),
        missing_keys=() if prediction.peak or job.rehearsed else _missing_keys(spec),
        assumptions=tuple(dict.fromkeys(assumptions)),
        fit=_fit(spec, prediction, state, target) if target else None,
        defaults=defaults,
    )


def _defaults(job: JobConfig, spec: JobSpec, defaults: Mapping[str, object]) -> Iterator[str]:
    said_by_recipe = job.recipe.defaulted if job.recipe else frozenset()
    if listed := [f"{key} {written(value)}" for key, value in defaults.items() if key not in said_by_recipe]:
        yield f"not given, so assumed: {', '.join(listed)}"
    dtype = spec.architecture.dtype if spec.architecture else None
    is_open = "precision" not in spec.given and spec.precision == "fp32"
    if is_open and dtype in ("bfloat16", "float16") and spec.parameters:
        yield (
            f"the checkpoint is {dtype} ({2 * spec.parameters / 1e9:,.1f} GB of weights), which does not "
            "settle how it is trained; precision bf16-true keeps weights in 16 bits"
        )


def _missing_keys(spec: JobSpec) -> tuple[str, ...]:
    needed = ["model", "micro_batch_size", "sequence_length"]
    if spec.sharding != "no_shard" and spec.shard_size is None:
        needed.append("world_size")
    return tuple(key for key in needed if key not in spec.given)


def _fit(spec: JobSpec, prediction: Prediction, state: int | None, target: Target) -> Fit:
    if spec.blocker and not spec.rehearsed:
        return Fit(target, None)
    trials = Trials(spec, target.memory_bytes)
    if prediction.peak is None:
        verdict = peak.verdict((state or 0) - target.memory_bytes, None)
        if _missing_keys(spec) == ("world_size",):
            return Fit(target, verdict, fewest_gpus=search.fewest_gpus(trials))
        at_least = search.fewest_gpus_for_state(spec, target.memory_bytes)
        # Its own layout may be one that cannot run, while others can.
        layouts = fitting_layouts(trials) if spec.mesh.is_split else ()
        return Fit(target, verdict, fewest_gpus_for_state=at_least, layouts=layouts or None)
    verdict = prediction.peak.verdict(target.memory_bytes)
    if spec.rehearsed:  # no other job has that peak
        return Fit(target, verdict)
    return Fit(
        target,
        verdict,
        largest_micro_batch=search.largest_micro_batch(trials),
        fewest_gpus=search.fewest_gpus(trials),
        changes=() if verdict == "fits" else cheapest_changes(trials),
        layouts=fitting_layouts(trials) if _needs_layouts(spec, verdict) else None,
    )


def _needs_layouts(spec: JobSpec, verdict: peak.Verdict | None) -> bool:
    is_split = spec.mesh.is_split or spec.framework == "megatron"
    return spec.world_size > 1 and (is_split or verdict != "fits")

"""A plan as `--json` prints it. Unknown is null."""

from dataclasses import asdict

from stepwatch.jobspec import JOB_KEYS
from stepwatch.jobspec.recipe_notes import RecipeNotes
from stepwatch.model.fit.trials import Trial
from stepwatch.model.job import ZERO_KEYS
from stepwatch.model.memory.prediction import Stage
from stepwatch.model.peak import Peak
from stepwatch.planning.plan import Fit, Plan


def plan_as_json(plan: Plan) -> dict[str, object]:
    spec, peak = plan.spec, plan.prediction.peak
    return {
        "name": spec.name,
        "parameters": spec.of_all_models("parameters"),
        "trainable_parameters": spec.of_all_models("trainable_parameters"),
        "job": _job(plan),
        **_figures(peak),
        "peak_phase": peak.phase if peak else None,
        "peak_moment": peak.moment if peak else None,
        "components": dict(peak.components) if peak else None,
        "phase_peak_bytes": dict(peak.phase_bytes) if peak else None,
        "stages": [_stage(place, stage) for place, stage in enumerate(plan.prediction.stages)] or None,
        "model_state_bytes": plan.model_state_bytes,
        "vs_ddp_ratio": plan.vs_ddp_ratio,
        "host_bytes": plan.prediction.host_bytes,
        "flop_per_token": plan.flop_per_token,
        "missing_keys": list(plan.missing_keys),
        "defaults": dict(plan.defaults),
        "assumptions": list(plan.assumptions),
        "warnings": list(spec.warnings),
        "recipe": _recipe(plan.job.recipe) if plan.job.recipe else None,
        **(_fit(plan.fit) if plan.fit else {}),
    }


def _job(plan: Plan) -> dict[str, object]:
    spec = plan.spec
    keys: dict[str, object] = {key: getattr(spec, key, None) for key in JOB_KEYS}
    keys.update(plan.job.files, sockets=[str(address) for address in plan.job.sockets])
    if spec.framework != "deepspeed":
        keys.update(dict.fromkeys(ZERO_KEYS))
    if "world_size" not in spec.given and spec.framework != "single":
        keys["world_size"] = None
    elif spec.micro_batch_size:
        keys["train_batch_size"] = spec.micro_batch_size * spec.gradient_accumulation * spec.data_parallel
    return keys


def _recipe(recipe: RecipeNotes) -> dict[str, object]:
    return {
        "trainer": recipe.trainer,
        "file": recipe.file,
        "not_understood": [asdict(each) for each in recipe.unread],
    }


def _figures(peak: Peak | None) -> dict[str, object]:
    return {
        "peak_allocated_bytes": peak.allocated_bytes if peak else None,
        "device_bytes": {"low": peak.device_low_bytes, "high": peak.device_high_bytes} if peak else None,
    }


def _stage(place: int, stage: Stage) -> dict[str, object]:
    return {
        "coordinates": {"pipeline": place},
        "layers": stage.layers,
        **_figures(stage.peak),
        "peak_phase": stage.peak.phase,
        "components": dict(stage.peak.components),
    }


def _trial(trial: Trial) -> dict[str, object]:
    return {"keys": dict(trial.keys), **_figures(trial.peak), "host_bytes": trial.host_bytes}


def _fit(fit: Fit) -> dict[str, object]:
    batch, gpus = fit.largest_micro_batch, fit.fewest_gpus
    return {
        "gpu": {"name": fit.target.name, "memory_bytes": fit.target.memory_bytes},
        "verdict": fit.verdict,
        "largest_micro_batch_size": batch.count if batch else None,
        "fewest_gpus": gpus.count if gpus else None,
        "fewest_gpus_plan": _trial(gpus.trial) if gpus else None,
        "fewest_gpus_for_model_state": fit.fewest_gpus_for_state,
        "changes": [{**_trial(change.trial), "costs": list(change.costs)} for change in fit.changes],
        "layouts": fit.layouts and [{"mesh": asdict(mesh), **_trial(trial)} for mesh, trial in fit.layouts],
    }

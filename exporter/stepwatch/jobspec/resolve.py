"""From what the config and a trainer say of a job to its JobSpec. No I/O, and nothing here raises."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepwatch.jobspec.consistency import Values, contradiction, infer_batch, infer_layout
from stepwatch.jobspec.job_keys import JOB_KEYS, MAX_PARAMETERS
from stepwatch.jobspec.parameter_check import check_parameters, is_same_model, is_same_shape, with_surplus
from stepwatch.model.adapters import adapter_parameters, unmatched_targets
from stepwatch.model.architecture import Architecture, ArchitectureError, describe_architecture
from stepwatch.model.architecture.heads import as_class, class_named_in
from stepwatch.model.choices import HYBRID_SHARDINGS
from stepwatch.model.job import JobSpec, OtherModels

MAX_OTHER_MODELS_COUNT = 100 * MAX_PARAMETERS  # it bounds their bytes too


def add_weaker(values: Values, weaker: Mapping[str, Any], source: str, warnings: list[str]) -> None:
    """Adds each key that `values` lacks and does not contradict."""
    for key in JOB_KEYS:
        if key in weaker and key not in values:
            if conflict := contradiction({**values, key: weaker[key]}):
                warnings.append(f"{key} from {source} is ignored: {conflict[1]}")
            else:
                values[key] = weaker[key]


def resolve_job(
    name: str,
    configured: Mapping[str, Any],
    architecture: Architecture | None,
    described: Mapping[str, object],
    warnings: list[str],
) -> JobSpec:
    values, claims = dict(configured), _parse_claims(described, warnings)
    has_file, blocker = architecture is not None, None
    if architecture:
        # A checkpoint is often trained with another head than it was saved with.
        live_class = class_named_in(described.get("model_config"))
        architecture = as_class(architecture, live_class or architecture.class_name)
        architecture, blocker = _checked(architecture, values, claims, warnings)
    _reconcile_counts(values, claims, warnings)
    if {**claims, **values}.get("objective") == "dpo" and "micro_batch_size" in claims:
        claims["micro_batch_size"] = -(-claims["micro_batch_size"] // 2)  # a trainer counts both of a pair
    add_weaker(values, claims, "the trainer", warnings)
    if not has_file:
        architecture = _described_architecture(described, values, claims, warnings)
    if architecture:
        warnings += architecture.warnings
        if architecture.quantization and "base_weights" not in values:
            warnings.append("quantization_config is ignored: weights are counted at the job's precision")
        _count_parameters(values, architecture, values)
        architecture = with_surplus(architecture, values["parameters"] - _adapters(architecture, values))
    if "parameters" in values and "trainable_parameters" not in values:
        if not values.get("lora_rank"):
            values["trainable_parameters"] = values["parameters"]
        elif not architecture:
            warnings.append("model state is unknown: with lora_rank, give model or trainable_parameters")

    stated = set(values)
    if "train_batch_size" in stated and "micro_batch_size" in stated:
        stated.add("gradient_accumulation")
    elif "train_batch_size" in stated:
        stated.add("micro_batch_size")
    defaults = infer_layout(values)
    if architecture and architecture.attention_softcap:  # transformers' fused kernel has no soft cap
        defaults["attention"] = "eager"
    if architecture and not architecture.family.has_sdpa and values.get("attention") != "flash":
        defaults["attention"] = "eager"
        if values.get("attention") == "sdpa":
            del values["attention"]
            warnings.append(
                f"attention sdpa is ignored: transformers has none for {architecture.family.name}"
            )
    infer_batch(values, warnings)
    if values.get("sharding") not in HYBRID_SHARDINGS and values.pop("shard_size", None):
        warnings.append("shard_size is ignored: it applies to hybrid sharding only")
    if "parameters" in values and "sharding" not in values and defaults["sharding"] != "no_shard":
        warnings.append(f"sharding is not given, so {defaults['sharding']} is assumed")
    other_models = _other_models(described.get("other_models"), warnings)
    spec = JobSpec(
        name=name,
        architecture=architecture,
        other_models=other_models,
        given=frozenset(values) | ({"model"} if architecture or has_file else set()),
        stated=frozenset(stated & values.keys()),
        warnings=tuple(dict.fromkeys(warnings)),
        blocker=blocker,
        **{**defaults, **values},
    )
    if architecture and (unmatched := unmatched_targets(spec, architecture)):
        warning = f"no layer matches {', '.join(unmatched)} in lora_targets, so it adapts nothing"
        return replace(spec, warnings=(*spec.warnings, warning))
    return spec


def _parse_claims(described: Mapping[str, object], warnings: list[str]) -> Values:
    claims = {}
    for key, job_key in JOB_KEYS.items():
        value = described.get(key, described.get(f"stage3_{key}"))
        if value is not None and not job_key.config_only:
            try:
                claims[key] = job_key.parse(value)
            except ValueError as error:
                warnings.append(f"{key} from the trainer is ignored: {error}")
    return claims


def _other_models(claim: object, warnings: list[str]) -> OtherModels | None:
    if claim is None:
        return None
    if isinstance(claim, Mapping):
        total, trainable, state = map(claim.get, ("parameters", "trainable_parameters", "state_bytes"))
        counts: list[Any] = [total, trainable or 0, state or 0]
        if all(type(count) is int and 0 <= count <= MAX_OTHER_MODELS_COUNT for count in counts):
            return OtherModels(counts[0], min(counts[:2]), state)
    warnings.append("other_models from the trainer is ignored: it needs `parameters`, and whole numbers")
    return None


def _adapters(architecture: Architecture, keys: Values) -> int:
    return adapter_parameters(architecture, keys.get("lora_rank", 0), keys.get("lora_targets", ()))


def _checked(
    model: Architecture, values: Values, claims: Values, warnings: list[str]
) -> tuple[Architecture | None, str | None]:
    """The file's architecture if it is trusted, and why no verdict can be given."""
    keys = {**claims, **values}
    adapters = _adapters(model, keys) if model.layers else 0
    check = check_parameters(model, adapters, values.get("parameters"), claims.get("parameters"))
    if check.parameters:
        add_weaker(values, {"parameters": check.parameters}, "the model", warnings)
    if check.architecture:
        _count_parameters(values, model, keys)
    warnings += filter(None, (check.blocker, check.warning, None if check.architecture else model.unread))
    return check.architecture, check.blocker


def _count_parameters(values: Values, architecture: Architecture, keys: Values) -> None:
    adapters = _adapters(architecture, keys)
    values.setdefault("parameters", architecture.parameters + adapters)
    # A rank that only the trainer claims waits until the trainer's own trainable count has been heard.
    if adapters and adapters <= values["parameters"] and "lora_rank" in values:
        values.setdefault("trainable_parameters", adapters)


def _reconcile_counts(values: Values, claims: Values, warnings: list[str]) -> None:
    """A trainer's trainable count means something only beside its own total."""
    if "parameters" in values and "parameters" in claims:
        if not is_same_model(values["parameters"], claims["parameters"]):
            warnings.append(
                f"the trainer reports {claims['parameters']:,} parameters; "
                f"the config's {values['parameters']:,} are used"
            )
            claims.pop("trainable_parameters", None)
        elif claims.get("trainable_parameters") == claims["parameters"]:
            del claims["trainable_parameters"]
    if values.get("lora_rank") == 0:
        claims.pop("trainable_parameters", None)


def _described_architecture(
    described: Mapping[str, object], values: Values, claims: Values, warnings: list[str]
) -> Architecture | None:
    config = described.get("model_config")
    if config is None:
        return None
    try:
        if not isinstance(config, Mapping):
            raise ArchitectureError("it is not an object")
        architecture = as_class(describe_architecture(config), class_named_in(config))
        adapters = _adapters(architecture, values)
        count = architecture.parameters + adapters
        if not architecture.layers:
            raise ArchitectureError(str(architecture.guess))
        total = values.get("parameters", count)
        # A head that is not modelled has weights that the count lacks.
        fits = values.get("trainable_parameters", 0) <= (total if architecture.unmodelled else count)
        if not (fits and count <= MAX_PARAMETERS and is_same_model(count, total)):
            raise ArchitectureError(f"its {count:,} parameters do not match the job")
        if architecture.is_guessed and not is_same_shape(count, claims.get("parameters", 0)):
            raise ArchitectureError(f"{architecture.guess}, and no parameter count confirms the guess")
    except ArchitectureError as error:
        warnings.append(f"model_config from the trainer is ignored: {error}")
        return None
    return architecture

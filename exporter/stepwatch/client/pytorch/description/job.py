"""Puts the probes' answers together."""

from __future__ import annotations

from stepwatch.client.pytorch.description import layout, model_kind, optimizers, precision, tuning, weights
from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.safety.faults import optional

_AXES = ("tensor", "pipeline", "context", "expert")
_PROBES = (
    weights.counts,
    layout.data_parallelism,
    layout.model_parallelism,
    precision.precision,
    optimizers.optimizer,
    model_kind.model_config,
    model_kind.attention,
    model_kind.activation_checkpointing,
    model_kind.lora_rank,
    tuning.base_weights,
    tuning.lora_targets,
    tuning.lora_dropout,
    tuning.pytorch_version,
)


def describe_job(subject: Subject) -> dict[str, object]:
    """JSON-safe keys for a hello. What cannot be known is left out."""
    keys: dict[str, object] = {}
    for probe in (*_PROBES, *(probe for each in subject.frameworks for probe in getattr(each, "PROBES", ()))):
        # Probes read private attributes, which any release may move.
        with optional():
            keys.update(probe(subject))
    config = keys.get("model_config")
    if isinstance(config, dict) and any(keys.get(f"{axis}_parallel", 1) != 1 for axis in _AXES):
        # Its schedule and its plan for each weight are the script's own, so a peak would be a guess.
        config.setdefault("library", "script")
    return keys

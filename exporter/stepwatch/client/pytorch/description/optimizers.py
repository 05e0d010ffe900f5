"""Which optimizer does the update, under whatever wraps it."""

from __future__ import annotations

from typing import Any

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.stored import layers_of, param_groups_of, stored, updated_by

# By class name in lower case, in whichever package.
_NAMES = {
    **{name: name for name in ("adamw", "adam", "sgd", "lamb", "lion", "adagrad", "rmsprop", "adafactor")},
    **dict.fromkeys(("fusedadam", "deepspeedcpuadam"), "adamw_fused"),
    **dict.fromkeys(("adam8bit", "adamw8bit", "pagedadam8bit", "pagedadamw8bit"), "adamw_8bit"),
    **dict.fromkeys(("fusedlion", "deepspeedcpulion"), "lion"),
    "fusedlamb": "lamb",
    "fusedsgd": "sgd",
    "deepspeedcpuadagrad": "adagrad",
}


def optimizer_layers(subject: Subject) -> list[Any]:
    basic = stored(subject.engine, "basic_optimizer")
    return layers_of(subject.optimizer if basic is None else basic)


def _includes_muon(subject: Subject, inner: Any) -> bool:
    """It takes only matrices, so another optimizer usually steps beside it. Libraries vary its name."""
    own = set(map(id, subject.tensors))
    beside = (
        each for each in subject.seen.optimizers if any(id(weight) in own for weight in updated_by(each))
    )
    return any("muon" in type(each).__name__.lower() for each in (inner, *beside))


def name_of(inner: Any) -> str | None:
    kinds = (kind.__name__.lower() for kind in type(inner).__mro__)
    return next((_NAMES[kind] for kind in kinds if kind in _NAMES), None)


def optimizer(subject: Subject) -> dict[str, object]:
    layers = optimizer_layers(subject)
    if not layers:
        return {}
    inner, groups = layers[-1], param_groups_of(layers[-1])
    if _includes_muon(subject, inner):
        return {"optimizer": "muon"}
    name = name_of(inner)
    if name == "sgd" and any(group.get("momentum") for group in groups):
        name = "sgd_momentum"
    elif name in ("adam", "adamw"):
        if stored(stored(inner, "args"), "optim_bits") == 8:  # bitsandbytes
            name = "adamw_8bit"
        elif groups and all(group.get("fused") for group in groups):
            name = "adamw_fused"
    return {"optimizer": name} if name else {}

"""Keras 3 on PyTorch. Its layers are modules, but its optimizers are its own."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwatch.client.pytorch.description.optimizers import name_of
from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.stored import stored
from stepwatch.client.timing.tracker import Leave

_UPDATES = ("base_optimizer:BaseOptimizer", "loss_scale_optimizer:LossScaleOptimizer")
_CASTS = {"mixed_float16": "fp16", "mixed_bfloat16": "bf16"}


def install(hooks: Hooks) -> None:
    def enter_update(args: tuple[Any, ...], _: object) -> Leave | None:
        return hooks.updates.enter_update(args[0], lambda: None)

    def enter_layer(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        is_building = not hooks.tracker.is_inside_call and _is_symbolic((*args[1:], kwargs))
        return hooks.tracker.unseen() if is_building else None

    def enter_epoch(args: tuple[Any, ...], _: object) -> None:
        sizes = stored(args[0], "params") or {}
        if sizes.get("steps") and sizes.get("epochs") and len(args) > 1:
            hooks.updates.note_total(sizes["steps"] * sizes["epochs"], sizes["steps"] * args[1])

    wrap = partial(hooks.wrap, "keras")
    for optimizer in _UPDATES:
        wrap(f"keras.src.optimizers.{optimizer}.apply", enter_update)
    wrap("keras.src.callbacks.callback_list:CallbackList.on_epoch_begin", enter_epoch)
    # A model is built by calling its layers on symbols, and then on made-up inputs.
    wrap("keras.src.layers.layer:Layer.__call__", enter_layer)
    wrap("keras.src.backend.torch:compute_output_spec", lambda *_: hooks.tracker.unseen())
    wrap("keras.src.backend.torch.trainer:Trainer.evaluate", hooks.enter_evaluation)
    wrap("keras.src.saving.saving_lib:save_model", hooks.enter_checkpoint)
    wrap("keras.src.saving.saving_lib:save_weights_only", hooks.enter_checkpoint)


def _is_symbolic(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return any(map(_is_symbolic, value.values() if type(value) is dict else value))
    return is_a(value, "keras", "KerasTensor")


def casts(subject: Subject) -> list[Any]:
    policies = (stored(layer, "_dtype_policy") for layer in subject.find("keras", "Layer"))
    return [_CASTS.get(stored(policy, "_name")) for policy in policies]


def _optimizer(subject: Subject) -> dict[str, object]:
    held = (stored(model, "optimizer") for model in subject.find("keras", "Model"))
    outer = next((each for each in held if is_a(each, "keras", "BaseOptimizer")), None)
    inner = stored(outer, "inner_optimizer", outer)
    name = name_of(inner)
    return (
        {"optimizer": "sgd_momentum" if name == "sgd" and stored(inner, "momentum") else name} if name else {}
    )


PROBES = (_optimizer,)

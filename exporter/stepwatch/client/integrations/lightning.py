"""Lightning and its Fabric."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.patching import Function
from stepwatch.client.pytorch.stored import stored


def install(hooks: Hooks) -> None:
    def enter_step(*_: object) -> Function | None:
        return hooks.tracker.training_step()

    def enter_strategy(args: tuple[Any, ...], _: object) -> None:
        hooks.metadata.note_whole_model(args[0].model)

    def enter_epoch(args: tuple[Any, ...], _: object) -> None:
        trainer = args[0].trainer
        if not stored(trainer.strategy._lightning_module, "_automatic_optimization"):
            return  # its count then rises with each optimizer
        totals, batches = [trainer.max_steps], trainer.fit_loop.max_batches
        if type(batches) is int and trainer.max_epochs:
            totals.append(trainer.max_epochs * -(-batches // trainer.accumulate_grad_batches))
        hooks.updates.note_total(min((each for each in totals if each > 0), default=0), trainer.global_step)

    wrap = partial(hooks.wrap, "lightning")
    for package in ("lightning.pytorch", "pytorch_lightning"):
        wrap(f"{package}.trainer.trainer:Trainer.save_checkpoint", hooks.enter_checkpoint)
        wrap(f"{package}.loops.training_epoch_loop:_TrainingEpochLoop.on_run_start", enter_epoch)
        wrap(f"{package}.loops.evaluation_loop:_EvaluationLoop.run", hooks.enter_evaluation)
        wrap(f"{package}.loops.optimization.automatic:_AutomaticOptimization._training_step", enter_step)
        wrap(f"{package}.strategies.strategy:Strategy.training_step", enter_strategy)


def casts(subject: Subject) -> list[Any]:
    settings = [getattr(module._trainer, "precision", "") for module in _modules(subject)]
    settings += [
        module._strategy.precision.precision for module in subject.find("lightning", "_FabricModule")
    ]
    return settings


def paused_weights(subject: Subject) -> set[int]:
    """Those that `toggle_optimizer` has frozen for the length of another optimizer's turn."""
    states = (stored(module, "_param_requires_grad_state", {}) for module in _modules(subject))
    return {id(tensor) for state in states for tensor, is_trained in state.items() if is_trained}


def _modules(subject: Subject) -> list[Any]:
    return subject.find("lightning", "LightningModule") + subject.find("pytorch_lightning", "LightningModule")

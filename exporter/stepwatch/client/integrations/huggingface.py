"""Hugging Face's trainers and their saving: transformers, accelerate, PEFT, TRL and safetensors."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.stored import stored

_SAVING = (
    "safetensors.torch:save_file",
    "transformers.modeling_utils:PreTrainedModel.save_pretrained",
    "transformers.trainer:Trainer._save_checkpoint",
    "transformers.trainer:Trainer.save_model",
    "peft.peft_model:PeftModel.save_pretrained",
    "accelerate.accelerator:Accelerator.save_model",
    "accelerate.accelerator:Accelerator.save_state",
)


def install(hooks: Hooks) -> None:
    def enter_training(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        state = kwargs.get("state") or args[2]
        hooks.updates.note_total(stored(state, "max_steps"), stored(state, "global_step"))

    wrap = partial(hooks.wrap, "huggingface")
    for target in _SAVING:
        wrap(target, hooks.enter_checkpoint)
    wrap("transformers.trainer_callback:CallbackHandler.on_train_begin", enter_training)
    wrap("transformers.trainer:Trainer.evaluate", hooks.enter_evaluation)
    wrap("transformers.trainer:Trainer.predict", hooks.enter_evaluation)
    wrap(
        "transformers.trainer:Trainer.get_train_dataloader",
        lambda args, _: hooks.metadata.note_trainer(args[0]),
    )
    wrap("transformers.generation.utils:GenerationMixin.generate", lambda *_: hooks.tracker.generation())


def casts(subject: Subject) -> list[object]:
    accelerate = sys.modules.get("accelerate.state")
    if accelerate and any(stored(module, "_original_forward") is not None for module in subject.modules):
        return [accelerate.AcceleratorState._shared_state.get("_mixed_precision")]
    return []


def _objective(subject: Subject) -> dict[str, object]:
    trainer = subject.seen.trainer
    if not is_a(trainer, "trl", "DPOTrainer") or (trainer.ref_model is None and not subject.lora_layers):
        return {}  # the second worked out the reference's scores beforehand, and holds no such model
    has_tiles = hasattr(sys.modules["trl.trainer.dpo_trainer"], "add_fused_lm_head")
    # A subclass may replace the loss, and then it builds all the logits.
    is_own = type(trainer).compute_loss.__module__.startswith("trl.")
    return {"objective": "dpo", "loss": "fused" if has_tiles and is_own else "standard"}


PROBES = (_objective,)

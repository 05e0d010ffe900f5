"""Keeps the hello's description of the job up to date."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import torch

from stepwatch.client.pytorch.clock import CudaClock, gpu_of
from stepwatch.client.pytorch.description.job import describe_job
from stepwatch.client.pytorch.description.other_models import other_models
from stepwatch.client.pytorch.description.place import coordinates
from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.description.weights import stage_counts
from stepwatch.client.pytorch.inventory import Inventory
from stepwatch.client.pytorch.pipelines import Pipelines
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import has_type, plain, stored, unobserved, weights_of
from stepwatch.client.safety.faults import optional

MOST_STEPS_BETWEEN_SURVEYS = 256


class JobMetadata:
    """Describes the model before its first forward, which may not fit, and again once it has an optimizer."""

    def __init__(self, reporter: Reporter, frameworks: Sequence[ModuleType]) -> None:
        self._frameworks = frameworks
        self.models: dict[str, weakref.ref[Any]] = {}  # the trained one while it lives
        self.needs_optimizer = False
        self.shape: dict[str, int] | None = None  # as last announced
        self.inventory, self.pipelines = Inventory(), Pipelines()
        self.context_ranks = 1  # each is fed a piece of every row
        self.next_survey = 1  # a step
        self._surveyed: tuple[int, int] | None = None
        self._others: dict[str, object] = {}
        self._reporter = reporter
        self._whole: weakref.ref[Any] | None = None
        self._trainer: weakref.ref[Any] | None = None
        self._autocast: Any = None
        self._job: dict[str, object] = {}
        self._place: dict[str, object] = {}  # keys of the hello

    def begin_trial(self) -> None:
        self.models.clear()
        self.inventory.begin_trial()
        self.shape, self.next_survey, self._surveyed, self._others, self._job = None, 1, None, {}, {}

    def trained_model(self) -> Any:
        model = self.models.get("trained")
        return model and model()

    def note_whole_model(self, module: Any) -> None:
        """For a framework that calls only the parts of its model."""
        self._whole = weakref.ref(module)

    def note_trainer(self, trainer: Any) -> None:
        """As transformers' Trainer starts. One process may run several in turn."""
        self._trainer = weakref.ref(trainer)

    def describe_model(self, module: Any) -> None:
        if self._whole is not None and (whole := self._whole()) is not None:
            module = whole
        if module is not None and any(plain(weight).requires_grad for weight in weights_of(module)):
            self.models["trained"] = weakref.ref(module, partial(self.models.pop, "trained"))
            self._autocast, self.needs_optimizer = _autocast_dtype(), True
            self._describe(module, None)
            self._reporter.timeline.has_one_device = _is_on_one_gpu(module)

    def describe_optimizer(self, optimizer: Any) -> None:
        if (module := self.trained_model()) is not None:
            self._describe(module, optimizer if has_type(optimizer, torch.optim.Optimizer) else None)
        self.needs_optimizer = False

    def survey(self, steps: int, optimizer: Any) -> None:
        """Looks for other models: after each of the first steps, and then ever more seldom."""
        inventory = self.inventory
        self.next_survey = steps + min(1 + steps // 4, MOST_STEPS_BETWEEN_SURVEYS)
        inventory.end_setup()
        if (module := self.trained_model()) is None or inventory.size() == self._surveyed:
            return
        self._surveyed = inventory.size()
        optimizer = optimizer if has_type(optimizer, torch.optim.Optimizer) else None
        with optional("other models"), unobserved():
            modules = [] if self._reporter.tracker.other_trials else inventory.survey()
            others = other_models(self.subject(module, optimizer), modules, inventory.optimizers.living())
            others = others or dict.fromkeys(self._others)  # a daemon keeps a key that is left out
            if others != self._others:
                self._others, self.shape = others, None

    def announce(self, shape: dict[str, int]) -> None:
        session, clock = self._reporter.session, self._reporter.timeline.clock
        if session is not None:
            gpu = gpu_of(clock) if isinstance(clock, CudaClock) else {}
            description = {**shape, **self._job, **self._others}
            if "sequence_length" in shape:
                description["sequence_length"] = shape["sequence_length"] * self.context_ranks
            session.announce(**gpu, **self._place, description=description)
        self.shape = shape

    def subject(self, module: Any, optimizer: Any = None) -> Subject:
        trainer, optimizers = self._trainer and self._trainer(), self.inventory.optimizers.living()
        built = self.inventory.built.living()
        seen = replace(self.pipelines.seen(), trainer=trainer, optimizers=optimizers, built_optimizers=built)
        return Subject(self._frameworks, module, optimizer, self._autocast, seen)

    def _describe(self, module: Any, optimizer: Any) -> None:
        self.shape = None
        with optional("the job's description"), unobserved():
            self._job = describe_job(self.subject(module, optimizer))
        with optional("this rank's place in the layout"), unobserved():
            subject = self.subject(module, optimizer)
            self.context_ranks = subject.size("context")
            self._place = {"coordinates": coordinates(subject), "stage": stage_counts(subject)}


def _is_on_one_gpu(module: Any) -> bool:
    gpus = {plain(weight).get_device() for weight in weights_of(module) if plain(weight).is_cuda}
    return len(gpus) <= 1 and len(stored(module, "device_ids") or ()) <= 1  # as `DataParallel` has


def _autocast_dtype() -> Any:
    devices = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
    return torch.get_autocast_dtype(devices[0]) if devices else None

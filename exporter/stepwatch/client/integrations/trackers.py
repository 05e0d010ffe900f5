"""Adds the watcher's figures to the Weights & Biases, TensorBoard or MLflow run that the script has opened.

A background thread does nearly all of it, as both the run's folder and a tracker's server may hang.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import re
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from stepwatch.client.patches import apply_on_import
from stepwatch.client.safety.faults import optional
from stepwatch.client.safety.threads import Thread, our_threads, stay_unlisted
from stepwatch.client.session import Session
from stepwatch.runs import notes
from stepwatch.runs.format import FOLDER_VARIABLE

LOG_TO_VARIABLE = "STEPWATCH_LOG_TO"
POLL_SECONDS, MOST_SECONDS_APART, CLOSING_SECONDS = 0.25, 30.0, 5.0
Figures = dict[str, Any]  # as `views/trackers.py` gives them


class _Tracker(ABC):
    """One library. It follows the script from one run of it to the next."""

    name = ""

    def __init__(self, folder: str) -> None:
        self._note = notes.path_of(Path(folder), notes.FIGURES)
        self._pid = 0  # in which its thread runs
        self.run: Any = None
        self._opened_at = self._due_at = 0.0
        self._texts: set[str] = set()  # that this run has
        self._last: Figures | None = None
        self._is_closing = self._has_waited = False

    @abstractmethod
    def install(self) -> None: ...

    @abstractmethod
    def add(self, run: Any, figures: Figures, texts: dict[str, str]) -> None: ...

    def open(self, run: Any) -> None:
        if self._pid not in (0, os.getpid()):  # a forked child
            return
        self._opened_at, self._due_at, self._texts, self._last = time.monotonic(), 0.0, set(), None
        self.run, self._is_closing = run, False
        atexit.unregister(self.close)
        atexit.register(self.close)  # after the library's own handler, so that it runs before
        if not self._pid:
            self._pid = os.getpid()
            Thread(self._feed).start()

    def close_if(self, is_its_run: bool) -> None:
        if is_its_run:
            self.close()

    def close(self) -> None:
        if self.run is None or self._pid != os.getpid():
            return
        self._is_closing, deadline = True, time.monotonic() + CLOSING_SECONDS
        while self._is_closing and time.monotonic() < deadline:
            time.sleep(0.005)
        self._has_waited |= self._is_closing or self._last is not None
        self.run = None

    def _feed(self) -> None:
        while True:
            run, is_closing, now = self.run, self._is_closing, time.monotonic()
            if run is not None and (is_closing or now >= self._due_at):
                with optional(f"some figures in {self.name}"):
                    self._due_at = now + min(
                        MOST_SECONDS_APART, max(POLL_SECONDS, (now - self._opened_at) / 10)
                    )
                    self._add_newest(run)
                # Only a very short run closes before the watcher has had any figures.
                is_early = self._last is None and not self._has_waited and _has_stepped()
                self._is_closing &= is_early or not is_closing
                stay_unlisted()
            time.sleep(POLL_SECONDS / 5)

    def _add_newest(self, run: Any) -> None:
        session, entries = Session.latest, notes.read(self._note).get("jobs", [])
        if session is not None:  # or it only starts the ranks
            entries = [each for each in entries if session.sender.identity["attempt"] in each["attempts"]]
        figures = entries[-1] if entries else None
        if figures and "stepwatch/step_seconds" in figures["numbers"] and _differ(figures, self._last):
            texts = {name: text for name, text in figures["texts"].items() if name not in self._texts}
            self._texts, self._last = set(figures["texts"]), figures
            self.add(run, figures, texts)

    def wrap(self, target: str, before: Any = None, after: Any = None) -> None:
        """Each gets the call's arguments by name, and `after` its result too."""
        module, _, path = target.partition(":")
        owner, _, method = path.partition(".")

        def tell(hook: Any, bind: Callable[[], inspect.BoundArguments], *result: Any) -> None:
            if hook and threading.get_ident() not in our_threads():
                with optional(f"some figures in {self.name}"):
                    hook(bind().arguments, *result)

        def install(module: ModuleType) -> None:
            original = getattr(getattr(module, owner), method)
            signature = inspect.signature(original)

            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                bind = functools.partial(signature.bind, *args, **kwargs)
                tell(before, bind)
                result = original(*args, **kwargs)
                tell(after, bind, result)
                return result

            setattr(getattr(module, owner), method, call)

        apply_on_import("trackers", module, install)


class _TensorBoard(_Tracker):
    """Through the script's own writer, as TensorBoard follows only the newest file of a folder."""

    name = "tensorboard"

    def install(self) -> None:
        for module in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
            self.wrap(f"{module}:SummaryWriter.__init__", after=self._opened)
            self.wrap(f"{module}:SummaryWriter.close", lambda given: self.close_if(given["self"] is self.run))

    def _opened(self, given: dict[str, Any], _: None) -> None:
        if self.run is None:  # the first, where there is one for validation too
            self.open(given["self"])

    def add(self, run: Any, figures: Figures, texts: dict[str, str]) -> None:
        for name, value in figures["numbers"].items():
            run.add_scalar(name, value, figures["step"])
        for name, text in texts.items():
            run.add_text(name, f"    {text}", figures["step"])  # indented, so that it is not read as Markdown


class _Mlflow(_Tracker):
    name = "mlflow"

    def install(self) -> None:
        client = "mlflow.tracking.client:MlflowClient"
        self.wrap(f"{client}.create_run", after=lambda given, run: self._used(given["self"], run.info.run_id))
        for method in ("log_metric", "log_batch"):  # a resumed run is never created
            self.wrap(f"{client}.{method}", lambda given: self._used(given["self"], given["run_id"]))
        self.wrap(f"{client}.set_terminated", lambda given: self.close_if(self._is_ours(given["run_id"])))

    def _is_ours(self, run_id: str) -> bool:
        return self.run is not None and self.run[1] == run_id

    def _used(self, client: Any, run_id: str) -> None:
        if not self._is_ours(run_id):
            self.open((client, run_id))

    def add(self, run: Any, figures: Figures, texts: dict[str, str]) -> None:
        (client, run_id), entities, now = run, sys.modules["mlflow.entities"], int(time.time() * 1000)
        numbers = {re.sub(r"[^\w/.-]", "_", name): value for name, value in figures["numbers"].items()}
        metrics = [entities.Metric(name, value, now, figures["step"]) for name, value in numbers.items()]
        client.log_batch(run_id, metrics=metrics, tags=[entities.RunTag(*each) for each in texts.items()])


class _Wandb(_Tracker):
    """A row of our own would move the script's steps, so the figures join its next."""

    name = "wandb"
    _waiting: dict[str, float] | None = None
    _has_joined = False

    def install(self) -> None:
        run = "wandb.sdk.wandb_run:Run"
        self.wrap(f"{run}._on_start", after=lambda given, _: self._used(given["self"]))
        self.wrap(f"{run}.log", self._join)
        self.wrap(f"{run}.finish", lambda given: self.close_if(given["self"] is self.run))

    def _used(self, run: Any) -> None:
        if run is not self.run:
            self._waiting, self._has_joined = None, False
            self.open(run)

    def _join(self, given: dict[str, Any]) -> None:
        self._used(given["self"])
        numbers, self._waiting = self._waiting, None
        if numbers and self.run is given["self"]:
            self._has_joined = True
            self.run.log(numbers, step=given.get("step"), commit=False)

    def close(self) -> None:
        run = self.run
        super().close()
        if run is not None and self._waiting and not self._has_joined and self._pid == os.getpid():
            with optional(f"some figures in {self.name}"):  # the script logs nothing, or did so too early
                type(run).log.__wrapped__(run, self._waiting, commit=False)

    def add(self, run: Any, figures: Figures, texts: dict[str, str]) -> None:
        self._waiting = figures["numbers"]
        run.summary.update({**figures["numbers"], **texts})


TRACKERS: dict[str, Callable[[str], _Tracker]] = {each.name: each for each in (_Wandb, _TensorBoard, _Mlflow)}


def _differ(figures: Figures, last: Figures | None) -> bool:
    return last is None or figures["step"] != last["step"] or figures["texts"].keys() != last["texts"].keys()


def _has_stepped() -> bool:
    return Session.latest is not None and Session.latest.timeline.steps > 0


@functools.cache
def install() -> None:
    for name in os.environ.get(LOG_TO_VARIABLE, "").split(","):
        if name in TRACKERS and (folder := os.environ.get(FOLDER_VARIABLE)):
            TRACKERS[name](folder).install()

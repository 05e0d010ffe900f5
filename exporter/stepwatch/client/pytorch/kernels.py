"""Puts a kernel of ours before an operator's own, on a dispatch key that every call passes."""

from __future__ import annotations

from typing import Any

import torch

from stepwatch.client.pytorch.patching import Function, around, not_compiled
from stepwatch.client.pytorch.reporter import Reporter


class Kernels:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._after_us = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        # By namespace, and never dropped: a finalizer would run, and swallow what a signal's handler raises.
        self._libraries: dict[str, Any] = {}
        self._removed: list[Any] = []
        self._overloads: list[Any] = []

    def redispatcher(self, overload: Any) -> Function:
        after_us = self._after_us
        return not_compiled(
            lambda keys, *args, **kwargs: overload.redispatch(keys & after_us, *args, **kwargs)
        )

    def add(self, overload: Any, kernel: Function) -> None:
        if (namespace := overload.namespace) not in self._libraries:
            self._libraries[namespace] = torch.library.Library(namespace, "IMPL")
        self._libraries[namespace].impl(overload, kernel, "BackendSelect", with_keyset=True)
        self._overloads.append(overload)

    def remove(self) -> None:
        """A thread that is waiting for the GIL inside a kernel needs it to live on, so copies are kept."""
        if keep := getattr(torch.library, "get_kernel", None):
            self._removed = [keep(overload, "BackendSelect") for overload in self._overloads]
        self._overloads.clear()
        for library in self._libraries.values():
            torch.library._impls.difference_update(library._op_impls)
            library.m.reset()

    def wrap(self, operator: Any, enter: Function) -> None:
        """`enter` is as for `patching.around`, and its first argument is the dispatch keys."""
        self.add(operator.default, around(self._reporter, self.redispatcher(operator.default), enter))

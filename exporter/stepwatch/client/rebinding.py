"""Replaces a function of the standard library."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def rebind(module: ModuleType, name: str, wrap: Callable[[Any], Any]) -> None:
    """Also where the script has imported it by name, as those imports come before PyTorch's."""
    original = getattr(module, name)
    wrapped = functools.wraps(original)(wrap(original))
    wrapped.__module__ = module.__name__  # so that it pickles by the name under which it is found
    for names in (vars(module), getattr(sys.modules.get("__main__"), "__dict__", {})):
        if names.get(name) is original:
            names[name] = wrapped

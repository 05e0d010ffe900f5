"""Options whose values are written as in the config. Each imports what it needs only once it is given."""

from collections.abc import Callable
from typing import Any

import click

Callback = Callable[[click.Context, click.Parameter, Any], Any]


def parsed_by(name: str) -> Callback:
    """`name` is a function of `parsing.values`."""

    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        from stepwatch.parsing import values

        try:
            return getattr(values, name)(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return parse


def causes_in(*other_words: str) -> Callback:
    def parse(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
        if not lists:
            return []
        from stepwatch.engine.causes import CAUSES

        names, known = (
            ",".join(lists).lower().replace("-", "_").replace(",", " ").split(),
            [*other_words, *CAUSES],
        )
        if not names or (unknown := [name for name in names if name not in known]):
            raise click.BadParameter(f"{unknown[0] if names else ''!r} is none of {', '.join(known)}")
        return names

    return parse

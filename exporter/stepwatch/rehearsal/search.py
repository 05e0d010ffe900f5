"""Rehearses a job for several cards and values, and picks the fastest and the cheapest that fit."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from stepwatch.parsing.errors import ConfigError
from stepwatch.planning.outcome import Answer, Try
from stepwatch.planning.target import Target

MOST_TRIES, LARGEST_VALUE = 64, 10**6
_NAME = r"[A-Za-z_]\w*"
Values = Mapping[str, Sequence[str] | range]
Attempt = Callable[[Target, dict[str, str]], Answer | str]  # or why there is none


class Best(NamedTuple):
    fastest: Try | None
    cheapest: Try | None


def read_values(options: Sequence[str], texts: Sequence[str], cards: int) -> Values:
    """Of each `--vary`, whose name must stand in one of the `texts`. Raises ConfigError."""
    values: dict[str, Sequence[str] | range] = {}
    for option in options:
        name, _, listed = (part.strip() for part in option.partition("="))
        if not re.fullmatch(_NAME, name) or not listed.strip(", "):
            raise ConfigError(f"{option!r} is neither NAME=A,B,C nor NAME=1..64", key="--vary")
        if name in values or not any(f"{{{name}}}" in text for text in texts):
            why = "is given twice" if name in values else f"changes nothing, as the command has no {{{name}}}"
            raise ConfigError(f"{name} {why}", key="--vary")
        if ends := re.fullmatch(r"(\d{1,18}) *\.\. *(\d{1,18})", listed, re.ASCII):
            values[name] = range(int(ends[1]), int(ends[2]) + 1)
            if not values[name] or int(ends[2]) > LARGEST_VALUE:
                raise ConfigError(f"a range goes upwards, to {LARGEST_VALUE:,} at most", key="--vary")
        else:
            values[name] = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    if sum(isinstance(each, range) for each in values.values()) > 1:
        raise ConfigError("only one name can be searched for its largest value", key="--vary")
    counts = (len(each).bit_length() if isinstance(each, range) else len(each) for each in values.values())
    if (tries := cards * math.prod(counts)) > MOST_TRIES:
        raise ConfigError(f"that makes {tries:,} rehearsals, and the most is {MOST_TRIES}", key="--vary")
    return values


def with_values(text: str, values: Mapping[str, str]) -> str:
    return re.sub(rf"\{{({_NAME})\}}", lambda found: values.get(found[1], found[0]), text)


def combinations(values: Values) -> Iterator[dict[str, str]]:
    """A range stands as its first value."""
    listed = ([str(each[0])] if isinstance(each, range) else each for each in values.values())
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*listed))


def search(targets: Sequence[Target], values: Values, attempt: Attempt) -> list[Try]:
    searched = next((name for name, each in values.items() if isinstance(each, range)), None)
    tries = []
    for target, varied in itertools.product(targets, combinations(values)):
        if searched is None:
            tries.append(Try(target, varied, attempt(target, varied)))
        else:
            tries += _largest(target, varied, searched, values[searched], attempt)
    return tries


def _largest(
    target: Target, varied: dict[str, str], name: str, values: Sequence[object], attempt: Attempt
) -> list[Try]:
    """A value at which the script fails counts as too large."""
    tried: dict[int, Try] = {}

    def is_too_large(place: int) -> bool:
        chosen = varied | {name: str(values[place])}
        tried[place] = Try(target, chosen, attempt(target, chosen))
        return not tried[place].fits

    bisect.bisect_left(range(len(values)), True, key=is_too_large)
    return [each for _, each in sorted(tried.items())]


def best_of(tries: list[Try]) -> Best:
    """By the tokens, or else the samples, as a step may differ between tries."""
    speeds = [(each, speed) for each in tries if each.fits and (speed := each.speed) and speed.step.seconds]
    unit = next((key for key in ("tokens", "samples") if all(getattr(s, key) for _, s in speeds)), None)
    rated = [(each, speed, speed.rate(getattr(speed, unit) if unit else 1) or 0.0) for each, speed in speeds]
    if not rated:
        return Best(None, None)
    is_priced = rated[0][1].run.price is not None or len({each.target for each in tries}) == 1
    cheapest = min(rated, key=lambda each: each[1].gpus * (each[1].run.price or 1) / each[2])[0]
    return Best(max(rated, key=lambda each: each[2])[0], cheapest if is_priced else None)

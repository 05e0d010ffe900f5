"""Single values as people type them. Each parser takes text or a JSON value, and raises ValueError."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from stepwatch.model.choices import Choice, shown

MAX_NAME_LENGTH = 128
MAX_LAYER_NAMES = 64
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?([a-z%]*)", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, ])\d{3}(\1\d{3})*")
_MAGNITUDES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12, "p": 10**15}
_MILLISECONDS = {"": 1000, "ms": 1, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}
_AGES = {
    unit: seconds
    for seconds, units in {
        1: "s sec second seconds",
        60: "min minute minutes",
        3600: "h hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
        365 * 86400: "y year years",
    }.items()
    for unit in units.split()
}
_BOOLEAN = Choice({"true": "yes y on 1", "false": "no n off 0"})


def _quantity(value: object, units: dict[str, int], example: str) -> Decimal:
    written = value if isinstance(value, str) else shown(value)
    written = unicodedata.normalize("NFKC", written[:200]).strip().lower().replace("_", "")
    if grouped := _THOUSANDS.fullmatch(written):
        written = written.replace(grouped[1], "")
    match = _NUMBER.fullmatch(written)
    if not match or match[2] not in units or len(written) > 60:
        raise ValueError(f"{shown(value)} is not {example}")
    return Decimal(match[1]) * units[match[2]]


def whole(least: int, most: int, *, suffixes: bool = False) -> Callable[[object], int]:
    """Without `suffixes`, 4k is refused: as a length it could mean 4000 or 4096."""

    def parse(value: object) -> int:
        if suffixes:
            number = _quantity(value, _MAGNITUDES, "a number such as 8000000000, 8e9 or 8B")
        else:
            number = _quantity(value, {"": 1}, "a whole number in digits")
        if not least <= number <= most or number % 1:
            raise ValueError(f"{shown(value)} is not a whole number from {least:,} to {most:,}")
        return int(number)

    return parse


def rate(value: object) -> float:
    number = _quantity(value, _MAGNITUDES, "a number such as 989e12 or 989T")
    if not 1 <= number <= 10**24:
        raise ValueError(f"{shown(value)} is not a number from 1 to 1e24")
    return float(number)


def amount(value: object) -> float:
    """A price, a speed or a time, whose unit its key names."""
    number = _quantity(value, {"": 1}, "a plain number such as 2.5")
    if not 0 < number <= 10**6:
        raise ValueError(f"{shown(value)} is not a number above 0, and up to a million")
    return float(number)


def seconds(value: object) -> float:
    number = _quantity(value, _MILLISECONDS, "a time such as 30, 0.5, 500ms or 5m") / 1000
    if not Decimal("0.01") <= number <= 365 * 86400:
        raise ValueError(f"{shown(value)} is not a time from 0.01 seconds to a year")
    return float(number)


def age(value: object) -> float:
    """In seconds. What is deleted goes by it, so 90 and 6m are refused: they could mean days and months."""
    example = "an age such as 90d, 2w, 12h or 30min"
    if (number := _quantity(value, _AGES, example)) < 0:
        raise ValueError(f"{shown(value)} is not {example}")
    return float(number)


def share(value: object) -> float:
    """A bare 20 is refused: it could mean 20% or 2000%."""
    number = _quantity(value, {"": 100, "%": 1}, "a share such as 0.2 or 20%") / 100
    if not 0 <= number <= 1:
        raise ValueError(f"{shown(value)} is not a share from 0 to 1, or from 0% to 100%")
    return float(number)


def boolean(value: object) -> bool:
    return _BOOLEAN(value) == "true"


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > 4096:
        raise ValueError(f"{shown(value)} is not text of 1 to 4096 characters")
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in value.strip()):
        raise ValueError(f"{shown(value)} holds a control character")
    return value.strip()


def layer_names(value: object) -> tuple[str, ...]:
    """A list, or one text with commas. PEFT's word for every linear layer gives none."""
    items = value if isinstance(value, list | tuple) else re.split(r"[\s,;]+", text(value).strip("[]"))
    if len(items) > MAX_LAYER_NAMES:
        raise ValueError(f"lists more than {MAX_LAYER_NAMES} names")
    names = sorted({text(item).strip("'\"") for item in items if item != ""})
    for name in names:
        if not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
            raise ValueError(f"{shown(name)} is not the name of a layer, such as q_proj")
    return () if {"all", "all-linear", "all_linear"} & set(map(str.lower, names)) else tuple(names)


def version(value: object) -> str:
    """The first two numbers of a version such as 2.11.0+cu128."""
    match = re.match(r"v?(\d{1,3}\.\d{1,3})\b", value.strip()) if isinstance(value, str) else None
    if not match:
        raise ValueError(f"{shown(value)} is not a version such as 2.11")
    return match[1]


def job_name(value: object) -> str:
    name = text(value)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has at most {MAX_NAME_LENGTH} characters, and this has {len(name)}")
    return name

"""How a metric family is declared."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from stepwatch.engine.snapshot import Snapshot

Subject = TypeVar("Subject")
Labels = tuple[str | None, ...]  # values; a label whose value is None is left out


@dataclass(frozen=True)
class Distribution:
    bounds: tuple[float, ...]
    counts: tuple[int, ...]  # one for each bound, and one for what is above them all
    total: float


# None is unknown. A family with labels of its own gives a mapping, keyed by a value or a tuple of values.
Value = float | Distribution | Mapping[Any, float] | None


@dataclass(frozen=True)
class Family(Generic[Subject]):
    name: str
    help: str
    read: Callable[[Subject], Value]
    labels: tuple[str, ...] = ()
    # A counter whose name lacks `_total` is not valid OpenMetrics, so it is of unknown type.
    declared_kind: Literal["histogram", "unknown"] | None = None

    @property
    def kind(self) -> str:
        return self.declared_kind or ("counter" if self.name.endswith("_total") else "gauge")


@dataclass(frozen=True)
class Scope(Generic[Subject]):
    """Families about one kind of thing, such as a GPU, and the labels that say which one."""

    title: str
    labels: tuple[str, ...]
    subjects: Callable[[Snapshot], Iterable[tuple[Labels, Subject]]]
    families: tuple[Family[Subject], ...]
    prefix: str = "stepwatch_"


def label_values(*values: object) -> tuple[str, ...]:
    """To Prometheus an empty label is an absent one."""
    return tuple("" if value is None else str(value) for value in values)


def info(*values: object) -> Mapping[tuple[str, ...], float]:
    return {label_values(*values): 1}

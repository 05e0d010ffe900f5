"""What a rehearsal measured, which takes the place of the planner's figures for the same job."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from stepwatch.model.choices import written
from stepwatch.model.peak import Peak

COUNT_TOLERANCE = 0.01  # a config may round a count, as 8B does


@dataclass(frozen=True)
class RehearsedStep:
    flop: float  # of one rank
    tokens: int | None

    def flop_of(self, steps: float, tokens: float) -> float | None:
        """None for steps that hold other amounts of text."""
        is_alike = math.isclose(tokens / steps, self.tokens or 0, rel_tol=COUNT_TOLERANCE)
        return self.flop * steps if is_alike or not self.tokens else None


@dataclass(frozen=True)
class ExpectedStep:
    gpu: str  # a name in `hardware.GPUS`
    seconds: float
    low_seconds: float
    high_seconds: float
    phase_seconds: Mapping[str, float]


@dataclass(frozen=True)
class Rehearsed:
    peak: Peak
    keys: Mapping[str, object]  # of the job that was rehearsed
    flop_per_step: float | None = None
    step: ExpectedStep | None = None

    def differences(self, keys: Mapping[str, object]) -> list[str]:
        """A key that either side does not know is no difference."""
        return [
            f"the rehearsal had {key} {written(value)}, and this job has {written(keys[key])}"
            for key, value in self.keys.items()
            if not _is_same(key, value, keys.get(key, value))
        ]


def _is_same(key: str, one: object, other: object) -> bool:
    if key.endswith("parameters") and isinstance(one, int) and isinstance(other, int):
        return math.isclose(one, other, rel_tol=COUNT_TOLERANCE)
    return one == other

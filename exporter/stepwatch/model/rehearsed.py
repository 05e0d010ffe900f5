"""A peak that a rehearsal measured, which takes the planner's place for the same job."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from stepwatch.model.choices import written
from stepwatch.model.peak import Peak

COUNT_TOLERANCE = 0.01  # a config may round a count, as 8B does


@dataclass(frozen=True)
class Rehearsed:
    peak: Peak
    keys: Mapping[str, object]  # of the job that was rehearsed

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

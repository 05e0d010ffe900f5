"""A peak that a rehearsal measured, which takes the planner's place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwatch.model.memory.prediction import Peak

COMPARED_KEYS = ("world_size", "micro_batch_size", "sequence_length", "sharding", "precision")


@dataclass(frozen=True)
class Rehearsed:
    peak: Peak
    keys: Mapping[str, object]  # of the job that was rehearsed

    def differences(self, keys: Mapping[str, object]) -> list[str]:
        return [
            f"the rehearsal had {key} {value}, and this job has {keys[key]}"
            for key, value in self.keys.items()
            if keys.get(key, value) != value
        ]

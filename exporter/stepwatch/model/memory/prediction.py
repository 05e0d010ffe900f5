"""What the planner says of one rank's memory."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.model.memory.step import Moment
from stepwatch.model.memory.tape import Bytes
from stepwatch.model.peak import Peak


class StageMemory(NamedTuple):
    """One rank of a pipeline stage through a step. A job with no pipeline has one stage."""

    layers: int
    resting: Bytes  # there at all times
    moments: list[Moment]


class Stage(NamedTuple):
    layers: int
    peak: Peak


@dataclass(frozen=True)
class Prediction:
    peak: Peak | None  # of the highest stage
    why_no_peak: str | None = None  # names the keys to add, where that would help
    host_bytes: int | None = None  # what offload needs for each rank
    assumptions: tuple[str, ...] = ()  # whatever has no measurement behind it
    stages: tuple[Stage, ...] = ()

    def peak_of(self, stage: int | None) -> Peak | None:
        """For a rank that does not say its stage, the highest."""
        return self.stages[stage].peak if stage is not None and stage < len(self.stages) else self.peak

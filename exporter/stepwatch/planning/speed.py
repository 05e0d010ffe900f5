"""A rehearsed job's speed, and what its whole run takes."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.model.speed.estimate import Estimate


class RunSize(NamedTuple):
    """What only the user knows."""

    steps: int | None = None
    tokens: int | None = None
    price: float | None = None  # of a GPU-hour
    gigabits: float | None = None  # a second, for each GPU between nodes


@dataclass(frozen=True)
class Speed:
    step: Estimate
    gpus: int
    tokens: float | None  # these two of a step, over all ranks
    samples: float | None
    own_samples: float | None  # that one rank's loader must give
    flop: float | None  # of one rank's step
    peak_flops: float | None
    run: RunSize

    def rate(self, amount: float | None) -> float | None:
        """A second, for that amount a step."""
        return amount / self.step.seconds if amount and self.step.seconds else None

    @property
    def mfu(self) -> float | None:
        flops = self.rate(self.flop)
        return flops / self.peak_flops if flops and self.peak_flops else None

    @property
    def total_steps(self) -> float | None:
        return self.run.steps or (self.run.tokens / self.tokens if self.run.tokens and self.tokens else None)

    def hours(self, step_seconds: float | None) -> float | None:
        return self.total_steps * step_seconds / 3600 if self.total_steps and step_seconds else None

    def cost(self, step_seconds: float | None) -> float | None:
        hours = self.hours(step_seconds)
        return None if hours is None or self.run.price is None else hours * self.gpus * self.run.price

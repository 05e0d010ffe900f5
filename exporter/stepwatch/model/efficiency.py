"""The efficiency score of a rank. It does not see waiting for data."""

import math
from dataclasses import dataclass

COMPUTE_WEIGHT, MEMORY_WEIGHT, UPDATE_WEIGHT = 0.5, 0.3, 0.2


def _extended(total: float, duration: float) -> float:
    if not (duration >= 0 and math.isfinite(total + duration)):
        raise ValueError(f"a duration must be a finite number of seconds, 0 or more, not {duration}")
    return total + duration


def _clamped(efficiency: float) -> float:
    if math.isnan(efficiency):
        raise ValueError("an efficiency must be a number, not NaN")
    return min(1.0, max(0.0, float(efficiency)))


@dataclass
class OptimizationEfficiency:
    """Durations are seconds. A refused value raises ValueError and changes nothing."""

    compute_time: float = 0.0
    communication_time: float = 0.0
    memory_efficiency: float = 1.0
    parameter_update_efficiency: float = 1.0
    measurements: int = 0
    idle_time: float = 0.0  # the part of `compute_time` in which the GPU had nothing to do

    def __post_init__(self) -> None:
        self.compute_time = _extended(0.0, self.compute_time)
        self.communication_time = _extended(0.0, self.communication_time)
        self.idle_time = min(self.compute_time, _extended(0.0, self.idle_time))
        self.memory_efficiency = _clamped(self.memory_efficiency)
        self.parameter_update_efficiency = _clamped(self.parameter_update_efficiency)

    @property
    def overall_efficiency(self) -> float:
        return (
            COMPUTE_WEIGHT * self.get_compute_ratio()
            + MEMORY_WEIGHT * self.memory_efficiency
            + UPDATE_WEIGHT * self.parameter_update_efficiency
        )

    def record_forward_pass(self, duration: float) -> None:
        self._record_compute(duration)

    def record_backward_pass(self, duration: float) -> None:
        self._record_compute(duration)

    def record_optimizer_step(self, duration: float, num_params: int = 0) -> None:
        """`num_params` does not enter the score."""
        self._record_compute(duration)

    def record_communication(self, duration: float) -> None:
        self.communication_time = _extended(self.communication_time, duration)
        self.measurements += 1

    def update_memory_efficiency(self, efficiency: float) -> None:
        self.memory_efficiency = _clamped(efficiency)
        self.measurements += 1

    def update_parameter_efficiency(self, efficiency: float) -> None:
        self.parameter_update_efficiency = _clamped(efficiency)
        self.measurements += 1

    def get_compute_ratio(self) -> float:
        """1 until some time is recorded, as none has been lost to communication."""
        total = self.compute_time + self.communication_time
        return (self.compute_time - self.idle_time) / total if total else 1.0

    def get_communication_ratio(self) -> float:
        total = self.compute_time + self.communication_time
        return self.communication_time / total if total else 0.0

    def get_overall_efficiency(self) -> float:
        return self.overall_efficiency

    def merge(self, other: "OptimizationEfficiency") -> None:
        """In place: times add, and the two efficiencies are weighted by measurements."""
        self.compute_time, self.communication_time = (
            _extended(self.compute_time, other.compute_time),
            _extended(self.communication_time, other.communication_time),
        )
        self.idle_time += other.idle_time
        if not other.measurements:
            return
        self.measurements, theirs = self.measurements + other.measurements, other.measurements
        share = theirs / self.measurements
        self.memory_efficiency = _clamped(
            (1 - share) * self.memory_efficiency + share * other.memory_efficiency
        )
        self.parameter_update_efficiency = _clamped(
            (1 - share) * self.parameter_update_efficiency + share * other.parameter_update_efficiency
        )

    def _record_compute(self, duration: float) -> None:
        self.compute_time = _extended(self.compute_time, duration)
        self.measurements += 1

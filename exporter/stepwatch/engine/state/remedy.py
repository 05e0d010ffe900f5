"""The planner's cheapest change, for a job that ran out of GPU memory."""

from typing import NamedTuple

from stepwatch.engine.state.rank import OutOfMemory
from stepwatch.model.fit.advice import Change, cheapest_changes
from stepwatch.model.fit.trials import Trials
from stepwatch.model.job import JobSpec

LEAST_SAVING = 0.1


class Remedy(NamedTuple):
    change: Change
    peak_bytes: int
    was_expected_to_fit: bool


def remedy(spec: JobSpec, capacity: float, failure: OutOfMemory) -> Remedy | None:
    """Where the planner expected a fit, the change must save what was missing."""
    trials = Trials(spec, int(capacity))
    if (peak := trials.run({}).peak) is None:
        return None
    if was_expected_to_fit := trials.fits({}):
        request, allocated = failure.memory.failed_request, failure.memory.allocated_at_failure
        missing = request / (request + allocated) if request and allocated else 0.0
        trials = Trials(spec, int(peak.device_high_bytes * (1 - max(missing, LEAST_SAVING))))
    change = next(iter(cheapest_changes(trials)), None)
    if change is None or change.trial.peak is None:
        return None
    return Remedy(change, change.trial.peak.allocated_bytes, was_expected_to_fit)

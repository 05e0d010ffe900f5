"""The planner's cheapest change, for a job that ran out of GPU memory."""

from stepwatch.engine.state.rank import OutOfMemory
from stepwatch.model.fit.advice import cheapest_changes
from stepwatch.model.fit.trials import Trials
from stepwatch.model.job import JobSpec
from stepwatch.views.words import size

LEAST_SAVING = 0.1


def remedy(spec: JobSpec, capacity: float, failure: OutOfMemory) -> str:
    """A sentence, or nothing. Where the planner expected a fit, the change must save what was missing."""
    trials = Trials(spec, int(capacity))
    if (peak := trials.run({}).peak) is None:
        return ""
    if was_expected_to_fit := trials.fits({}):
        request, allocated = failure.request_bytes, failure.allocated_bytes
        missing = request / (request + allocated) if request and allocated else 0.0
        trials = Trials(spec, int(peak.device_high_bytes * (1 - max(missing, LEAST_SAVING))))
    change = next(iter(cheapest_changes(trials)), None)
    if change is None or change.trial.peak is None:
        return ""
    keys = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in change.trial.keys.items())
    aim = "saves enough, if the planner is no further off" if was_expected_to_fit else "fits"
    return (
        f"The cheapest change that {aim}: {keys} ({'; '.join(change.costs)}), "
        f"for a peak of {size(change.trial.peak.allocated_bytes)}."
    )

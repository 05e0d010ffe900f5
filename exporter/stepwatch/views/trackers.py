"""A job's figures under the names that they have in a tracker."""

from stepwatch.parsing.errors import printable
from stepwatch.status.document import Job, Status
from stepwatch.views import findings, jobs, words
from stepwatch.views.report.masking import masked

PREFIX = "stepwatch/"


def figures_of(job: Job, status: Status) -> dict[str, object]:
    """What is unknown is left out."""
    scores, groups = job.scores, findings.grouped(each for each in status.findings if each.job == job.name)
    holding = {group.first.cause: group for group in groups if not group.is_past}
    numbers = {
        "mfu": None if scores.mfu_implausible else scores.mfu,
        "goodput": scores.goodput,
        "step_seconds": scores.step_seconds,
        "tokens_per_second": scores.tokens_per_second,
        "samples_per_second": scores.samples_per_second,
        **{f"phase_seconds/{phase}": seconds for phase, seconds in jobs.mean_phases(job).items()},
        **{f"memory/{key}": jobs.most_memory(job, key) for key in ("peak_allocated_bytes", "reserved_bytes")},
        "memory/predicted_peak_bytes": job.prediction.peak_allocated_bytes,
        "findings": len(holding),
        **{f"finding/{group.first.cause}": int(group.first.cause in holding) for group in groups},
    }
    return {
        "step": jobs.steps(job),
        "numbers": {PREFIX + name: value for name, value in numbers.items() if value is not None},
        "texts": {
            f"{PREFIX}evidence/{cause}": printable(f"On {group.ranks}: {words.prose(masked(group.evidence))}")
            for cause, group in holding.items()
        },
    }

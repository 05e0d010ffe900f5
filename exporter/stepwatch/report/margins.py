"""A command's time before its first rank and after its last, which no rank can tell of."""

from msgspec import structs

from stepwatch.status.document import Job, Time
from stepwatch.status.report import Run


def with_margins(job: Job, run: Run) -> Job:
    """For a run's only job, so that its causes cover the run from launch to end."""
    if job.started is None or job.duration_seconds is None:
        return job
    before = max(0.0, job.started - run.started)
    after = max(0.0, run.ended - job.ended) if run.ended and job.ended else 0.0
    ranks = [structs.replace(rank, time=_longer(rank.time, before, after)) for rank in job.ranks]
    count = sum(rank.time.wall_seconds is not None for rank in ranks)
    return structs.replace(
        job,
        started=job.started - before,
        ended=job.ended and job.ended + after,
        duration_seconds=job.duration_seconds + before + after,
        time=_longer(job.time, count * before, count * after),
        ranks=ranks,
    )


def _longer(time: Time, before: float, after: float) -> Time:
    if time.wall_seconds is None:
        return time
    lost = dict(time.lost_seconds)
    for cause, seconds in (("startup", before), ("other", after)):
        if seconds:
            lost[cause] = lost.get(cause, 0.0) + seconds
    return structs.replace(time, wall_seconds=time.wall_seconds + before + after, lost_seconds=lost)

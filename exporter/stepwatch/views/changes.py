"""What every view says about the changes to make first, and about lost time that has no finding."""

import re
from collections.abc import Iterable

from stepwatch.status.document import Change, Job
from stepwatch.views import jobs, words

LARGE_LOSS, LARGE_CAUSE, WORTH_NAMING = 0.25, 0.2, 0.05  # of the time
_FIRST_SENTENCE = re.compile(r".*?\.(?= [A-Z`]|$)", re.DOTALL)
_LOSSES = {
    "startup": "start-up",
    "compile": "compiling",
    "generation": "generating",
    "hang": "standing still",
    "restart": "restarting",
    "redone": "steps that were done twice",
    "input": "waiting for data",
    "host_bound": "a GPU that waits for its host",
    "checkpoint": "saving",
    "gc": "garbage collection",
    "other": "the script's own code",
}


def first_sentence(advice: str) -> str:
    found = _FIRST_SENTENCE.match(advice)
    return found[0] if found else advice


def worth(change: Change) -> str:
    """Empty where it wins no time, or an unknown amount."""
    if change.gain is None:
        return ""
    seconds = words.known((" ({})", words.duration(change.gain_seconds)))
    share = "under 1%" if change.gain < 0.01 else f"about {words.percent(change.gain)}"
    return f"Wins {share} of the training time{seconds}."


def numbered(job: Job) -> list[str]:
    return [
        f"{number}. {words.prose(each.change)} {worth(each)}".rstrip()
        for number, each in enumerate(job.changes, 1)
    ]


def large_loss(among: Iterable[Job]) -> str:
    """In place of "No findings", half a sentence on the job that has lost most. Empty if that is little."""
    among = list(among)
    large = [
        (lost, job, shares)
        for job in among
        if (shares := jobs.lost_shares(job))
        and ((lost := sum(share for *_, share in shares)) >= LARGE_LOSS or shares[0][2] >= LARGE_CAUSE)
    ]
    if not large:
        return ""
    lost, job, (first, *rest) = max(large, key=lambda each: each[0])
    named = [first, *(each for each in rest[:2] if each[2] >= WORTH_NAMING)]
    parts = ", ".join(
        f"{words.duration(seconds)} to {_LOSSES.get(cause, cause)}" for cause, seconds, _ in named
    )
    return f"{job.name if len(among) > 1 else 'the job'} has lost {words.percent(lost)} of its time: {parts}."

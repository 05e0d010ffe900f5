"""What the text and the page both say about a run that was launched more than once."""

from stepwatch.status.report import Attempt, Run
from stepwatch.views import failures, words

MOST_ATTEMPTS = 20  # the last ones


def lines(run: Run, most: int = MOST_ATTEMPTS) -> list[str]:
    if len(run.attempts) < 2:
        return []
    numbered = list(enumerate(run.attempts, 1))
    left_out = (
        [f"{words.counted(count, 'earlier attempt')}: the JSON has all."]
        if (count := len(numbered) - most) > 0
        else []
    )
    return left_out + [_line(number, attempt) for number, attempt in numbered[-most:]]


def _line(number: int, attempt: Attempt) -> str:
    facts = [words.period(attempt.started, attempt.ended)]
    facts.append(words.counted(attempt.ranks, "rank") if attempt.ranks else "no rank reported")
    if attempt.first_step and attempt.last_step:
        redone = f" ({attempt.redone_steps:,} redone)" if attempt.redone_steps else ""
        facts.append(f"steps {attempt.first_step:,} to {attempt.last_step:,}{redone}")
    end = failures.of_cause(attempt.cause, attempt.outcome) if attempt.cause else _ENDS[attempt.outcome]
    end = failures.of_order(attempt.ended_for) if attempt.ended_for else end
    then = f" The next began {words.age(gap)} later." if (gap := attempt.gap_seconds or 0) >= 1 else ""
    return f"Attempt {number}, {', '.join(facts)}. {end.rstrip('.')}.{then}"


_ENDS = {
    "running": "It is running",
    "completed": "It completed",
    "failed": "It failed",
    "terminated": "It was terminated",
    "lost": "It was lost",
    "unknown": "Its exit status is not known",
}

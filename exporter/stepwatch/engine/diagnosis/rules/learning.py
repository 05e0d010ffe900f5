"""Training that runs but does not learn."""

from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence


def not_learning(job: JobFacts) -> dict[int, Finding]:
    """One rank's bad gradients reach all the others in the same step, and their losses in the next."""
    episodes = {n: each for n, f in job.ranks.items() if f.is_current and (each := f.rank.learning.episode)}
    if not any(episode.is_proven for episode in episodes.values()):
        return {}
    order = {n: (episode.first_step, not episode.not_finite) for n, episode in episodes.items()}
    first = min(episodes, key=lambda number: (order[number], number))
    episode, rank = episodes[first], job.ranks[first].rank
    figures = evidence(
        "not_learning",
        step=episode.first_step + max(0, (rank.step_number or 0) - rank.attempt.steps),
        steps=episode.steps,
        not_finite=episode.not_finite,
        skipped=episode.skipped,
        alike=[number for number in episodes if number != first and order[number] == order[first]],
        ranks=len(episodes),
    )
    return {first: Finding("not_learning", figures, cost=1.0)}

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
    first_step = episode.first_step + max(0, (rank.step_number or 0) - rank.attempt.steps)
    figures = evidence(
        "not_learning",
        step=first_step,
        steps=episode.steps,
        not_finite=episode.not_finite,
        skipped=episode.skipped,
        alike=[number for number in episodes if number != first and order[number] == order[first]],
        ranks=len(episodes),
    )
    if episode.zero_rate > max(episode.not_finite, episode.skipped):
        figures = evidence("zero_rate", step=first_step, steps=episode.zero_rate)
    step = rank.window.usual_step_seconds() or 0.0
    began_at = (rank.stepped_at or job.ranks[first].now) - step * (
        rank.attempt.steps - episode.first_step + 1
    )
    precision = rank.window.slices[-1].seconds if rank.window.slices else 0.0
    return {first: Finding("not_learning", figures, cost=1.0, began_at=began_at, precision_seconds=precision)}

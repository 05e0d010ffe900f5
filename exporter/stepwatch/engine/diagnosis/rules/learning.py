"""Training that runs but does not learn."""

from stepwatch.engine.diagnosis import wording
from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Finding


def not_learning(job: JobFacts) -> dict[int, Finding]:
    """One rank's bad gradients reach all the others in the same step, and their losses in the next."""
    spells = {n: spell for n, f in job.ranks.items() if f.is_current and (spell := f.rank.learning.spell)}
    if not any(spell.is_proven for spell in spells.values()):
        return {}
    order = {n: (spell.first_step, not spell.not_finite) for n, spell in spells.items()}
    first = min(spells, key=lambda number: (order[number], number))
    spell, rank = spells[first], job.ranks[first].rank
    step = spell.first_step + max(0, (rank.step_number or 0) - rank.attempt.steps)
    what = [f"the loss was NaN or infinite in {spell.not_finite}"] * bool(spell.not_finite)
    what += [f"the update was skipped in {spell.skipped}"] * bool(spell.skipped)
    evidence = f"Of the {spell.steps} steps from step {step} on, {' and '.join(what)}."
    if alike := [number for number in spells if number != first and order[number] == order[first]]:
        evidence += f" It began in the same step on {wording.ranks(alike)}."
    elif len(spells) > 1:
        evidence += " This rank saw it first."
    if spell.not_finite:
        advice = (
            f"Stop the job, and resume from a checkpoint before step {step}. Look at that step's batch, "
            "the learning rate, and any division or logarithm in the loss."
        )
    else:
        advice = (
            "The gradients overflow at every loss scale. Train in bf16, "
            "or find the operation with torch.autograd.detect_anomaly()."
        )
    return {first: Finding("not_learning", evidence, advice, cost=1.0)}

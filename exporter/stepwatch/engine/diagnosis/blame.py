"""Books each rank's wait to the causes that were found."""

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.state.waiting import Blame


def blame_waits(job: JobFacts) -> None:
    paces, waits = job.latest_paces, job.waits
    can_compare = all(number in paces for number, facts in job.ranks.items() if facts.rank.peer)
    stragglers = [number for number, facts in job.ranks.items() if "straggler" in facts.found]
    turns = next((row.account for cause, row in CAUSES.items() if cause in job.in_turn), None)
    rest = "straggler" if stragglers else turns
    # What a rank waits although nobody is late.
    if waits and rest and not stragglers:
        floor = waits.transfer + waits.bubble
    else:
        last = map(paces.__getitem__, stragglers or paces)
        floor = min((min(pace.wait, pace.least_wait or pace.wait) for pace in last), default=0.0)
    bubble = (min(waits.bubble, floor) if stragglers else waits.bubble) if waits else 0.0
    late = (job.ranks[number] for number in (stragglers or job.ranks)) if rest else ()
    delayed = sum(delay.seconds for facts in late for delay in facts.history.delays.kept)
    for number, facts in job.ranks.items():
        pace, blame = paces.get(number), None
        if pace and facts.steady and pace.work + pace.wait and (can_compare or stragglers):
            fixed = {}
            if "stage_imbalance" in job.found and (stage := job.stage_numbers[number]) is not None:
                fixed["stage_imbalance"] = max(job.stage_work.values()) - job.stage_work[stage]
            fixed |= {"pipeline_bubble": bubble, "communication": floor - bubble}
            account = None if stragglers == [number] else rest  # it does not wait for itself
            blame = Blame(pace.work + pace.wait, fixed, account, max(delayed, facts.steady.seconds))
        facts.rank.ledger.blame(blame)


def share_failure_to_learn(job: JobFacts) -> None:
    """Ranks that see no loss lose their time with those that do."""
    learnings = [facts.rank.learning for facts in job.ranks.values() if facts.is_training]
    has_failed = any(learning.has_failed and learning.sees_loss for learning in learnings)
    for learning in learnings:
        learning.is_wasted = has_failed and not learning.sees_loss

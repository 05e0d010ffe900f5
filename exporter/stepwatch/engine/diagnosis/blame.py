"""Books each rank's wait to the causes that were found."""

from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts

_ACCOUNTS = {"uneven_work": "uneven_work", "input_bound": "input", "gc_pauses": "gc"}


def blame_waits(job: JobFacts) -> None:
    paces = job.latest_paces
    can_compare = all(number in paces for number, facts in job.ranks.items() if facts.rank.peer)
    stragglers = [paces[number].wait for number, facts in job.ranks.items() if "straggler" in facts.found]
    unavoidable = min(stragglers, default=None)
    found = {cause for facts in job.ranks.values() for cause in facts.found}
    turns = next((account for cause, account in _ACCOUNTS.items() if cause in found & job.in_turn), None)
    for number, facts in job.ranks.items():
        is_known = number in paces and (can_compare or unavoidable is not None)
        facts.rank.accounts.blame(_shares(job, facts, unavoidable, turns) if is_known else None)


def _shares(
    job: JobFacts, facts: RankFacts, unavoidable: float | None, turns: str | None
) -> dict[str, float]:
    """`unavoidable` is what a straggler itself waits, and `turns` the account for ranks late in turn."""
    wait, waits = job.latest_paces[facts.rank.number].wait, job.waits
    if not wait:
        return {}
    parts = {}
    if "stage_imbalance" in job.found and (stage := job.stage_numbers[facts.rank.number]) is not None:
        parts["stage_imbalance"] = max(job.stage_work.values()) - job.stage_work[stage]
    if unavoidable is not None:
        parts["straggler"] = wait - unavoidable - sum(parts.values())
    if waits and turns:
        parts[turns] = wait - waits.transfer - waits.bubble - parts.get("stage_imbalance", 0.0)
    if waits and job.stage_count > 1:
        parts["pipeline_bubble"] = waits.bubble
    shares, left = {}, 1.0
    for account, seconds in parts.items():
        shares[account] = min(left, max(0.0, seconds / wait))
        left -= shares[account]
    return shares

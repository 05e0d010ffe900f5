"""When a rank that stands still counts as stalled, and when as hung."""

import math
from collections.abc import Collection, Iterable

from stepwatch.engine.diagnosis.analysis.history import Place
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.limits import USUAL_STEPS

SLOW_PHASES = frozenset({"checkpoint", "evaluation", "compile"})
GRACE = 6  # times the limit, in those phases and in warm-up
OF_A_USUAL_PAUSE, PAUSES_KEPT = 1.5, 8
SECONDS_TO_SHOW = 3.0  # for a heartbeat and two rounds


def plain_hang_limit(facts: RankFacts) -> float:
    return max(facts.config.hang_after_seconds, USUAL_STEPS * (facts.rank.window.usual_step_seconds() or 0))


def hang_limit(facts: RankFacts) -> float:
    rank, limit = facts.rank, plain_hang_limit(facts)
    is_slow = rank.is_warming_up or rank.heartbeat.working_phase in SLOW_PHASES
    pauses = sorted(facts.history.pauses)
    usual = OF_A_USUAL_PAUSE * pauses[-2] if len(pauses) > 1 else 0.0  # one pause is no pattern
    return max(GRACE * limit if is_slow else limit, usual)


def stall_limit(facts: RankFacts) -> float:
    if facts.rank.heartbeat.working_phase in SLOW_PHASES:
        return math.inf
    limit = max(facts.config.stall_after_seconds, USUAL_STEPS * (facts.rank.window.usual_step_seconds() or 0))
    return _less_time_to_show(limit)


def is_starting_slowly(facts: RankFacts, holds_up_others: bool) -> bool:
    """First steps are long, and unevenly so. That does not excuse holding others up outside the model."""
    if holds_up_others and facts.rank.heartbeat.working_phase in ("data", "other"):
        return False
    return facts.rank.is_warming_up and facts.still_seconds <= GRACE * stall_limit(facts)


def least_limit(facts: RankFacts) -> float:
    """Before which no rank is looked at."""
    return min(_less_time_to_show(facts.config.stall_after_seconds), facts.config.hang_after_seconds)


def _less_time_to_show(seconds: float) -> float:
    return seconds - min(SECONDS_TO_SHOW, seconds / 5)


def place_of(rank: Rank) -> Place:
    return rank.heartbeat.working_phase, bool(rank.is_waiting)


def is_usual_pause(job: JobFacts, culprits: Iterable[RankFacts]) -> bool:
    """Whether some rank has stood still for nearly as long before, in the same phase, and gone on."""
    seconds = {place_of(facts.rank): facts.still_seconds for facts in culprits}
    return any(
        still <= OF_A_USUAL_PAUSE * facts.history.longest_pauses.get(place, 0.0)
        for facts in job.ranks.values()
        for place, still in seconds.items()
    )


def excused_until(ranks: Collection[Rank]) -> float:
    """The last moment at which a rank was idle, suspended or terminated. Nobody hangs by waiting for that,
    unless something has stopped some ranks' processes and left the others to run."""
    if all(rank.heartbeat.setting_up and not rank.is_waiting for rank in ranks):
        return math.inf  # loading may take any time
    if any(rank.heartbeat.serving for rank in ranks) and not any(rank.attempt.steps for rank in ranks):
        return math.inf  # so may the next request
    some_run = any(rank.status == "running" and not rank.pause for rank in ranks)
    if any(rank.pause and not (rank.is_stopped and some_run) for rank in ranks):
        return math.inf
    return max(rank.changed_at if rank.status == "terminated" else rank.resumed_at for rank in ranks)


def is_stalled(facts: RankFacts) -> bool:
    """Past the hang limit. The first comparison spares most ranks the second."""
    return facts.still_seconds > facts.config.hang_after_seconds and facts.still_seconds > hang_limit(facts)


def is_excused(job: JobFacts, stalled: Collection[int], limit: float) -> bool:
    """Whether the stalled ranks may be waiting for one that is in a checkpoint, say, or about to stall."""
    stopped_at = max(job.ranks[number].rank.moved_at for number in stalled)
    return any(
        facts.rank.status == "running"
        and number not in stalled
        and (facts.rank.stepped_at or -math.inf) < stopped_at + limit / 2
        for number, facts in job.ranks.items()
    )

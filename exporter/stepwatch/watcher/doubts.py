"""Whether a finding is certain enough to end the job for it."""

import math

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.diagnosis.hangs.standstill import GRACE
from stepwatch.watcher.following import FollowedRank, Following

MOST_QUIET_SECONDS = 60.0  # since a rank last used its disk, as a slow one may work in bursts
LEAST_SECONDS_UNHEARD = 1800.0  # for which the ranks that speak must wait for one of which nothing is known
CONFIRMING_SECONDS = 1.0
MOST_LAG_SECONDS = 30.0


class Doubts:
    def __init__(self, following: Following) -> None:
        self._following = following
        self._sure_since: dict[str, float] = {}
        self._used_disk_at = -math.inf

    def settled(self, causes: list[str]) -> str | None:
        """Call it after each poll, with those that hold. Returns one that has outlasted every doubt."""
        following, now = self._following, self._following.clock()
        if any(map(_may_be_working, following.live)):
            self._used_disk_at = now
        is_current = now - following.played_until < MOST_LAG_SECONDS
        sure = [
            cause for cause in causes if is_current and not (CAUSES[cause].is_stop and self._may_go_on(now))
        ]
        self._sure_since = {cause: self._sure_since.get(cause, now) for cause in sure}
        # The engine lags, and what it has yet to see may show the job moving again.
        confirmed = (c for c in sure if following.played_until >= self._sure_since[c] + CONFIRMING_SECONDS)
        return next(confirmed, None)

    def _may_go_on(self, now: float) -> bool:
        live, limit = self._following.live, self._following.engine.config.hang_after_seconds
        if now - self._used_disk_at <= min(limit, MOST_QUIET_SECONDS):
            return True
        if not any(each.stands_still(now) and each.seen != "stopped" for each in live):
            return True
        if not any(each.is_silent(now) and each.seen is None for each in live):
            return False
        waits = (each.heartbeat.still_seconds or 0.0 for each in live if not each.is_silent(now))
        return max(waits, default=0.0) < max(GRACE * limit, LEAST_SECONDS_UNHEARD)


def _may_be_working(rank: FollowedRank) -> bool:
    """To end a save would lose it, so one gets any time, unless it waits for another rank."""
    is_saving = rank.heartbeat.working_phase == "checkpoint" and not rank.heartbeat.waiting
    return is_saving or rank.seen in ("saving", "busy")

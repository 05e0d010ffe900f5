"""What a rank's readings of its host add up to."""

import math

from stepwatch.engine.state.growth import Trend
from stepwatch.wire.messages import Host

LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE = 150e6, 0.05  # of the limit, whichever is less
_COUNTERS = ("running_seconds", "waiting_seconds", "periods", "throttled_periods")


class HostUse:
    def __init__(self) -> None:
        self.latest = Host()
        self.memory, self.shared_memory = Trend(), Trend()
        self.last_fall = {"memory": 0.0, "shm": 0.0}  # of the free bytes, since the reading before
        self.training_seconds = 0.0  # that the shares have seen
        self._sums = dict.fromkeys(("seconds", *_COUNTERS), 0.0)  # in which older readings fade
        self._training_at: float | None = None
        self._steps = 0

    def add(self, host: Host, now: float, steps: int, is_training: bool, fading_seconds: float) -> None:
        """A rank is not training in its warm-up or between steps, where it may well grow and wait."""
        if is_training and self._training_at is not None and now > self._training_at:
            self._add_counters(host, now - self._training_at, fading_seconds)
        for name, key in (("memory", "free_bytes"), ("shm", "shm_free_bytes")):
            before, after = getattr(self.latest, key), getattr(host, key)
            self.last_fall[name] = (
                0.0 if before is None or after is None or not is_training else before - after
            )
        self.latest, self._training_at = host, now if is_training else None
        if not is_training or steps == self._steps:
            return
        self._steps = steps
        if host.memory_bytes is not None:
            self.memory.add(now, host.memory_bytes, _least_growth(host.limit_bytes))
        if host.shm_bytes is not None and host.shm_free_bytes is not None:
            self.shared_memory.add(now, host.shm_bytes, _least_growth(host.shm_bytes + host.shm_free_bytes))

    def share(self, counter: str, of: str = "seconds") -> float:
        return min(1.0, self._sums[counter] / self._sums[of]) if self._sums[of] else 0.0

    def _add_counters(self, host: Host, seconds: float, fading_seconds: float) -> None:
        added = {"seconds": seconds}
        for name in _COUNTERS:
            before, after = getattr(self.latest, name), getattr(host, name)
            added[name] = 0.0 if before is None or after is None else after - before
        if min(added.values()) >= 0:  # or else another thread trains now
            kept = math.exp(-seconds / fading_seconds)
            self._sums = {name: total * kept + added[name] for name, total in self._sums.items()}
            self.training_seconds += seconds


def _least_growth(limit: float | None) -> float:
    return min(LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE * (limit or math.inf))

"""One GPU's recent readings, and when its errors came."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.devices.faults import fatal_xids
from stepwatch.devices.reading import SEVERE_REASONS, GpuReading
from stepwatch.engine.diagnosis.analysis.steady import quantile

CAPS = frozenset({"power_cap", "application_clocks"})  # a healthy card under load sits at its power cap
LOW_CLOCK = 0.85
BUSY = 0.5


class _Sample(NamedTuple):
    at: float
    watts: float | None
    hertz: float | None
    reasons: frozenset[str]


@dataclass(frozen=True)
class Throttle:
    reasons: frozenset[str]
    hertz: float | None
    since: float


class GpuHistory:
    def __init__(self, reading: GpuReading) -> None:
        self.reading = reading
        self.is_down = False
        self.throttle: Throttle | None = None
        self.usual_hertz: float | None = None
        self.errors_at: dict[str, float] = {}  # by what happened
        self._error_counts: dict[str, int] = {}
        self._samples: deque[_Sample] = deque(maxlen=3600)
        self._usual_clocks: deque[float] = deque(maxlen=600)

    @property
    def watts(self) -> float | None:
        """The mean over the window."""
        known = [sample.watts for sample in self._samples if sample.watts is not None]
        return sum(known) / len(known) if known else None

    def follow(self, reading: GpuReading, nvml_up: bool, now: float, window: float) -> None:
        self.reading = reading
        self.is_down = nvml_up and not reading.up  # with NVML itself away, nothing is known of the card
        self._note_errors(now)
        hertz, reasons = reading.clock_hertz.get("sm"), reading.throttle_reasons or frozenset()
        self._samples.append(_Sample(now, reading.power_watts, hertz, reasons))
        while self._samples[0].at < now - window:
            self._samples.popleft()
        self.throttle = self._find_throttle(now, window)
        utilization = reading.telemetry.utilization
        is_busy = utilization is None or utilization >= BUSY
        # The first slowed samples come before a throttle is declared.
        if hertz and is_busy and not self.throttle and not reasons & SEVERE_REASONS:
            self._usual_clocks.append(hertz)
            self.usual_hertz = quantile(self._usual_clocks, 0.75)

    def _find_throttle(self, now: float, window: float) -> Throttle | None:
        latest = [sample for sample in self._samples if sample.at >= now - window / 4]
        low = LOW_CLOCK * (self.usual_hertz or 0)
        slowed = [
            sample
            for sample in latest
            if sample.reasons & SEVERE_REASONS or (sample.reasons & CAPS and (sample.hertz or low) < low)
        ]
        if 2 * len(slowed) < len(latest):
            return None
        reasons = frozenset().union(*(sample.reasons for sample in slowed))
        clocks = [sample.hertz for sample in slowed if sample.hertz]
        since = self.throttle.since if self.throttle else slowed[0].at
        return Throttle(
            reasons & SEVERE_REASONS or reasons & CAPS, quantile(clocks, 0.5) if clocks else None, since
        )

    def _note_errors(self, now: float) -> None:
        xids, known = self.reading.xids, self._error_counts
        counts = {f"XID {xid}": xids[xid].count for xid in fatal_xids(self.reading)}
        if (uncorrected := self.reading.ecc_errors.get("uncorrected")) is not None:
            counts["an uncorrected ECC error"] = uncorrected
            known.setdefault("an uncorrected ECC error", uncorrected)  # the card counted before we came
        for error, count in counts.items():
            if count > known.get(error, 0):
                self.errors_at[error] = now
        known.update(counts)

"""Which functions a rank's time goes to, from the samples of its stack."""

import math
from collections.abc import Container
from dataclasses import dataclass

from stepwatch.wire.limits import SYNC, WORKER
from stepwatch.wire.messages import Profile, Stack, site_in

DEBUGGING = {"anomaly_detection", "launch_blocking"}
MAX_FUNCTIONS = 16
Function = tuple[str, str, str]  # the phase, the file and the name


@dataclass(slots=True)
class Spent:
    seconds: float
    stack: Stack  # the commonest, if one has a majority
    lead: float  # that stack's, over the others


class TimeByLine:
    """Older samples fade, by a factor of e over the `memory` that they are added with."""

    def __init__(self) -> None:
        self.seconds = self.worker_seconds = 0.0
        self.functions: dict[Function, Spent] = {}
        self.debugging: set[str] = set()

    def add(self, profile: Profile, memory: float) -> None:
        kept = math.exp(-profile.seconds / memory)
        self.seconds = self.seconds * kept + profile.seconds
        self.worker_seconds = self.worker_seconds * kept + profile.worker_seconds
        self.debugging = DEBUGGING.intersection(profile.debugging or ())
        for spent in self.functions.values():
            spent.seconds, spent.lead = spent.seconds * kept, spent.lead * kept
        for sample in profile.samples:
            site = site_in(sample.stack)
            spent = self.functions.setdefault(
                (sample.phase, site.file, site.function), Spent(0, sample.stack, 0)
            )
            spent.seconds += sample.seconds
            spent.lead += sample.seconds if site == site_in(spent.stack) else -sample.seconds
            if spent.lead < 0:
                spent.stack, spent.lead = sample.stack, -spent.lead
        if len(self.functions) > MAX_FUNCTIONS:
            self.functions = dict(
                sorted(self.functions.items(), key=lambda item: -item[1].seconds)[:MAX_FUNCTIONS]
            )

    def shares(self, phases: Container[str] | None = None) -> dict[Function, float]:
        """Of the rank's time, or for WORKER of the workers' work. By default without that and SYNC."""
        return {
            key: min(1.0, spent.seconds / whole)
            for key, spent in self.functions.items()
            if (key[0] not in (WORKER, SYNC) if phases is None else key[0] in phases)
            and (whole := self.worker_seconds if key[0] == WORKER else self.seconds)
        }

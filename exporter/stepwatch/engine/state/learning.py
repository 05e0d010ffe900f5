"""Whether a rank's steps still teach the model anything."""

from dataclasses import dataclass

from stepwatch.engine.state.step_totals import COMPUTE_PHASES
from stepwatch.wire.messages import Step

NOT_FINITE_STEPS = 10  # whose updates were applied
WASTED_STEPS = 40  # a loss scale that starts at 2^32 may be halved this often, less a few
GOOD_STEP_WEIGHT = 4  # so an episode goes on while over four in five steps are wasted


@dataclass
class Episode:
    """Steps of which nearly all had a loss that was not finite, a skipped update, or a learning rate of 0."""

    first_step: int  # of the attempt
    steps: int = 0
    not_finite: int = 0
    skipped: int = 0
    zero_rate: int = 0
    score: int = 0
    unbooked_seconds: float = 0.0
    is_proven: bool = False


class Learning:
    def __init__(self) -> None:
        self.episode: Episode | None = None
        self.sees_loss = False
        self.is_wasted = False  # it sees no loss, as on a pipeline's early stage, and a peer's is not finite

    @property
    def has_failed(self) -> bool:
        return self.episode is not None and self.episode.is_proven

    def add(self, record: Step, steps: int) -> float:
        """`steps` includes the record's. Returns the seconds of compute that are now known to be lost."""
        self.sees_loss |= record.not_finite is not None
        wasted = min(record.steps, max(record.not_finite or 0, record.skipped or 0, record.zero_rate or 0))
        if not record.steps or not (wasted or self.episode or self.is_wasted):
            return 0.0
        compute = sum((record.phases or {}).get(phase, 0.0) for phase in COMPUTE_PHASES)
        lost = self._follow(record, steps, wasted, compute * wasted / record.steps)
        return compute if self.is_wasted else lost

    def _follow(self, record: Step, steps: int, wasted: int, seconds: float) -> float:
        episode, change = self.episode, wasted - GOOD_STEP_WEIGHT * (record.steps - wasted)
        if episode is None or episode.score + change <= 0:
            # In a record of many steps, the wasted ones may be the start of an episode, or far apart.
            self.episode = episode = Episode(steps - wasted + 1, wasted - record.steps) if wasted else None
            change = max(1, change)
        if episode is None:
            return 0.0
        episode.steps += record.steps
        episode.not_finite += record.not_finite or 0
        episode.skipped += record.skipped or 0
        episode.zero_rate += record.zero_rate or 0
        episode.score = min(WASTED_STEPS, episode.score + change)
        episode.unbooked_seconds += seconds
        is_applied = episode.not_finite - episode.skipped >= NOT_FINITE_STEPS
        episode.is_proven |= episode.score >= (NOT_FINITE_STEPS if is_applied else WASTED_STEPS)
        if not episode.is_proven:
            return 0.0
        lost, episode.unbooked_seconds = episode.unbooked_seconds, 0.0
        return lost

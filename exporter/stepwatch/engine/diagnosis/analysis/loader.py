"""What more workers, or workers that stay, would do for a rank that waits for data."""

import math
from typing import NamedTuple

from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.state.breaks import Schedule
from stepwatch.engine.state.rank import Rank

MANY_WORKERS = 16
FEW_WORKERS = 4  # any host can afford these, as they often wait for storage
BEHIND = 0.05  # of the time, in waits that are not at an epoch's start


class Loader(NamedTuple):
    workers: int | None  # None if it is no DataLoader
    wanted: int | None  # more workers, where the host has room for them
    gain: float


def loader_of(rank: Rank, share: float) -> Loader:
    """`share` is the part of its time in which the rank waits."""
    workers, host = rank.setup.loader_workers, rank.host.latest
    if workers is None or not 0 < share < 1:
        return Loader(workers, None, share)
    neighbours = rank.hello.node_ranks[1] if rank.hello.node_ranks else 1
    cores = min(filter(None, (host.cores, host.quota_cores)), default=math.inf) / neighbours
    load = workers or share  # the steps that one process takes to load a batch
    wanted = int(min(max(2, math.ceil(load / (1 - share)) + 1), max(cores, FEW_WORKERS), MANY_WORKERS))
    if wanted < 1.5 * workers:
        return Loader(workers, None, share)
    # What the training thread computes now, the host's cores will still have to.
    computing = 0.0 if workers else rank.host.share("running_seconds") / max(1.0, cores)
    return Loader(workers, wanted, max(0.0, 1 - max(1 - share, load / wanted, computing)))


def epoch_starts(rank: Rank, steady: Steady) -> Schedule | None:
    """What each costs beyond the loading of a batch, if that is the greater part of the wait for data."""
    if (starts := rank.epoch_starts.schedule(steady.slices[-1].ended_at)) is None:
        return None
    waits = [(piece.phases.get("data", 0.0), piece.counts.get("epoch_wait", 0.0)) for piece in steady.slices]
    at_starts = sum(map(min, waits))
    later = sum(data for data, _ in waits) - at_starts
    workers = rank.setup.loader_workers or 0
    if not workers and starts.steps < 2:
        return None
    if later > BEHIND * steady.seconds:
        batch = (workers * (steady.seconds - at_starts) if workers else later) / steady.steps
        starts = starts._replace(seconds=starts.seconds - batch)
    return starts if starts.share > later / steady.seconds else None

"""What is known of each GPU. It outlives the sampling processes."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from stepwatch.devices.faults import check
from stepwatch.devices.messages import NeedsReset, Notice, PassResult, Xids
from stepwatch.devices.pcie import PcieLinks
from stepwatch.devices.reading import GpuIdentity, GpuReading, XidCount

STALE_AFTER_SECONDS = 12


@dataclass
class _Gpu:
    identity: GpuIdentity
    reading: GpuReading | None = None
    read_at: float = 0
    xids: dict[int, XidCount] = field(default_factory=dict)
    needs_reset: bool = False  # said as it went down
    in_doubt: bool = False
    faults: dict[str, str] = field(default_factory=dict)
    has_recovery_field: bool = False
    most_nvlinks: int = 0

    def take(self, reading: GpuReading, now: float) -> None:
        """A fault stays until the GPU denies it. A reading that fails denies nothing."""
        if reading.nvlinks_up is not None:
            self.most_nvlinks = max(self.most_nvlinks, reading.nvlinks_up)
        if self.most_nvlinks > (reading.nvlinks_up or 0):
            reading = replace(reading, has_lost_an_nvlink=True)
        self.identity, self.reading, self.read_at = reading.identity, reading, now
        self.needs_reset = self.in_doubt = False
        self.has_recovery_field |= reading.recovery_action not in (None, "gpu_reset")
        # Without that field, a demand for a reset is an error code, which simply stops coming.
        denied = {} if self.has_recovery_field else {"needs_recovery": None}
        known = {**self.faults, **denied, **check(reading)}
        self.faults = {reason: text for reason, text in known.items() if text}

    def is_stale(self, now: float) -> bool:
        return self.reading is not None and now - self.read_at > STALE_AFTER_SECONDS

    def current(self, now: float) -> GpuReading:
        reading = self.reading
        if reading is None or self.is_stale(now):
            action = "gpu_reset" if self.needs_reset else None
            reading = GpuReading(self.identity, up=False, recovery_action=action)
        if self.xids or self.faults:
            return replace(reading, xids=self.xids, earlier_faults=self.faults)
        return reading


def _placeholder(index: int | None) -> str:
    return f"unidentified-{index}"


class Inventory:
    def __init__(self) -> None:
        self._gpus: dict[str, _Gpu] = {}
        self._pcie = PcieLinks()
        self.rejected: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._gpus)

    def note(self, notice: Notice) -> None:
        if isinstance(notice, Xids):
            for uuid, xid in notice.events:
                gpu = self._gpus[uuid]
                count = gpu.xids[xid].count if xid in gpu.xids else 0
                others = {number: seen for number, seen in gpu.xids.items() if number != xid}
                gpu.xids = {**others, xid: XidCount(count + 1, time.time())}  # snapshots share the old one
        elif isinstance(notice, NeedsReset):
            self.down(notice.index)
            for gpu in self._gpus.values():
                gpu.needs_reset |= gpu.identity.index == notice.index
        else:
            self._identify(notice)

    def record(self, result: PassResult) -> None:
        """A GPU that is not in the result is down."""
        self.all_down()
        now = time.monotonic()
        for reading in self._pcie.judged(result.readings):
            self._identify(reading.identity).take(reading, now)
        self.rejected.update(result.rejected)

    def down(self, index: int, in_doubt: bool = False) -> None:
        """A GPU that fails before it tells its UUID must still show as down."""
        known = [gpu for gpu in self._gpus.values() if gpu.identity.index == index]
        for gpu in known:
            gpu.reading, gpu.in_doubt = None, in_doubt
        if not known:
            self._gpus[_placeholder(index)] = _Gpu(GpuIdentity(_placeholder(index), index), in_doubt=in_doubt)

    def all_down(self) -> None:
        for gpu in self._gpus.values():
            gpu.reading = None

    def readings(self) -> tuple[GpuReading, ...]:
        now = time.monotonic()
        gpus = sorted(self._gpus.values(), key=lambda gpu: gpu.identity.index or 0)
        return tuple(gpu.current(now) for gpu in gpus)

    def in_doubt(self) -> frozenset[str]:
        now = time.monotonic()
        return frozenset(uuid for uuid, gpu in self._gpus.items() if gpu.in_doubt or gpu.is_stale(now))

    def _identify(self, identity: GpuIdentity) -> _Gpu:
        unidentified = self._gpus.pop(_placeholder(identity.index), None)
        gpu = self._gpus.get(identity.uuid)
        if gpu is None:
            in_doubt = unidentified is None or unidentified.in_doubt  # it is yet to be read
            gpu = self._gpus[identity.uuid] = _Gpu(identity, in_doubt=in_doubt)
        elif identity.model:
            gpu.identity = identity
        elif gpu.identity.index != identity.index:
            gpu.identity = replace(gpu.identity, index=identity.index)
        return gpu

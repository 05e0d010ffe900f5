"""The phases and operations that a rank has named, within the limits."""

from collections.abc import Callable

from stepwatch.engine.state import budget
from stepwatch.wire import limits
from stepwatch.wire.messages import Record, RefusedError

FEW_NAMES, SHORT_NAME_BYTES = 12, 24
Fits = Callable[[], bool]  # whether the rank, as it now is, has room in the memory budget


def no_room() -> RefusedError:
    return RefusedError("too_much_memory", "live ranks take all the memory that the daemon gives to ranks")


class Names:
    def __init__(self, job: str) -> None:
        # Each maps a name to its one kept copy.
        self.phases: dict[str, str] = {}
        self.operations: dict[str, str] = {}
        self.bytes = 0  # of the names and their series
        self.are_bulky = False  # so much that the window's slices should share them
        self.job = job

    @property
    def totals_bytes(self) -> int:
        named = budget.PHASE_BYTES * len(self.phases) + budget.OPERATION_BYTES * len(self.operations)
        return budget.TOTALS_BYTES + named

    @property
    def slice_bytes(self) -> int:
        block = budget.BLOCK_BYTES + budget.PHASE_BYTES * len(self.phases)
        return self.totals_bytes + budget.BLOCKS_A_SLICE * block

    def admit(self, record: Record, fits: Fits) -> RefusedError | None:
        """Drops names past the limits. The step itself still counts, with that time under `other`."""
        refusal = None
        if record.phases and not record.phases.keys() <= self.phases.keys():
            for phase in [phase for phase in record.phases if phase not in self.phases]:
                if problem := self._add(phase, self.phases, "phases", limits.MAX_PHASE_NAMES, 1, fits):
                    del record.phases[phase]
                    refusal = problem
        if record.collectives:
            known = self.operations
            for each in record.collectives:
                if each.op not in known:
                    limit = limits.MAX_OPERATION_NAMES
                    refusal = self._add(each.op, known, "operations", limit, 3, fits) or refusal
            if refusal:
                record.collectives = [each for each in record.collectives if each.op in known]
        return refusal

    def _add(
        self, name: str, known: dict[str, str], kind: str, limit: int, series: int, fits: Fits
    ) -> RefusedError | None:
        if len(known) >= limit:
            return RefusedError(f"too_many_{kind}", f"a rank may name {limit} {kind}")
        # The attempt, the warm-up, earlier attempts and the open slice may each hold a copy.
        size = 4 * (60 + budget.text_bytes(name)) + series * budget.series_bytes(self.job, name)
        known[name] = name
        self.bytes += size
        if fits():
            self.are_bulky |= len(known) > FEW_NAMES or budget.text_bytes(name) > SHORT_NAME_BYTES
            return None
        del known[name]
        self.bytes -= size
        return no_room()

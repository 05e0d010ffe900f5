"""Seeded jobs of varied sizes, layouts, noise and faults."""

import random
from collections.abc import Iterator

CAUSES = {  # by fault
    "slow rank": "straggler",
    "several slow ranks": "straggler",
    "occasionally slow rank": "straggler",
    "heavy stage": "stage_imbalance",
    "few micro-batches": "pipeline_bubble",
    "uneven lengths": "uneven_work",
    "loaders stall in turn": "input_bound",
    "collectors stall in turn": "gc_pauses",
    "slow network": "communication_bound",
}
USUAL = {"data": 0.02, "forward": 0.31, "backward": 0.62, "optimizer": 0.05}  # of a rank's work
Phases = dict[str, float]


class Job:
    def __init__(self, seed: int, fault: str | None) -> None:
        self.fault = fault
        self._dice = dice = random.Random(seed)
        is_pipeline = fault in ("heavy stage", "few micro-batches") or dice.random() < 0.3
        self.stages = dice.choice((2, 4)) if is_pipeline else 1
        self.replicas = dice.choice((2, 4, 8) if is_pipeline else (2, 3, 4, 8, 16, 32))
        self.size = self.stages * self.replicas
        self.micro_batches = self._enough_batches = self.stages * dice.choice((8, 16)) if is_pipeline else 1
        if fault == "few micro-batches":
            self.micro_batches = dice.randint(1, 2 * self.stages)
        self._work = 0.2 * 25 ** dice.random()
        self._transfer = dice.uniform(0.01, 0.12) * self._work
        self._noise = dice.uniform(0.005, 0.05)
        self._speeds = [dice.gauss(1, 0.01) for _ in range(self.size)]
        self._severity, self._period = dice.uniform(0.2, 2), dice.randint(3, 12)
        self.culprits = self._choose_culprits()
        self.seconds = self._healthy_seconds = 0.0

    @property
    def cost(self) -> float:
        """The share of its time so far that the same steps would not have taken without the fault."""
        return 1 - self._healthy_seconds / self.seconds

    def steps(self) -> Iterator[tuple[float, list[Phases]]]:
        """Each step's length and every rank's phases, for 150 seconds and 100 steps at least."""
        dice, number = self._dice, 0
        while (number := number + 1) <= 100 or self.seconds < 150:
            loads = [self._work * speed * dice.gauss(1, self._noise) for speed in self._speeds]
            ranks = [{phase: share * load for phase, share in USUAL.items()} for load in loads]
            if dice.random() < 0.005:  # any job has hiccups
                dice.choice(ranks)[dice.choice(list(USUAL))] += dice.uniform(0.5, 3) * self._work
            transfer = self._transfer * dice.uniform(0.8, 1.2)
            self._healthy_seconds += self._length(ranks, self._enough_batches) + transfer
            self._spoil(ranks, number)
            transfer += (self.fault == "slow network") * self._severity * self._work
            length = self._length(ranks, self.micro_batches) + transfer
            self.seconds += length
            yield length, [{**own, "communication": length - sum(own.values())} for own in ranks]

    def _choose_culprits(self) -> set[int]:
        """Empty for a fault of the whole job. A stage's ranks are numbered together."""
        first = self._dice.randrange(self.stages) * self.replicas
        stage = range(first, first + self.replicas)
        if self.fault == "heavy stage":
            return set(stage)
        if self.fault == "several slow ranks":
            return set(self._dice.sample(stage, self._dice.randint(1, self.replicas * 3 // 4)))
        return {self._dice.choice(stage)} if CAUSES.get(self.fault or "") == "straggler" else set()

    def _spoil(self, ranks: list[Phases], number: int) -> None:
        dice, extra = self._dice, self._severity * self._work
        if self.fault == "uneven lengths":
            lengths = [dice.lognormvariate(0, self._severity / 3) for _ in range(self.replicas)]
            mean = sum(lengths) / len(lengths)
            for rank, own in enumerate(ranks):
                for phase in ("forward", "backward"):
                    own[phase] *= lengths[rank % self.replicas] / mean
        elif self.fault in ("loaders stall in turn", "collectors stall in turn"):
            if dice.random() < 0.5:
                own, phase = dice.choice(ranks), "data" if self.fault.startswith("loaders") else "gc"
                own[phase] = own.get(phase, 0.0) + extra
        else:
            if self.fault == "occasionally slow rank":
                extra *= self._period * (number % self._period == 0)
            for rank in self.culprits:
                ranks[rank]["backward"] += extra

    def _length(self, ranks: list[Phases], batches: int) -> float:
        """One micro-batch passes through every stage, and the rest follow at the slowest stage's pace."""
        work = [sum(own.values()) for own in ranks]
        pipelines = (work[replica :: self.replicas] for replica in range(self.replicas))
        return max((sum(stages) + (batches - 1) * max(stages)) / batches for stages in pipelines)

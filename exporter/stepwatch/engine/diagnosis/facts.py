"""What the rules may look at. It is frozen, and only the diagnoser adds to what has been found."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from stepwatch.config import Config
from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis.analysis.delays import Recurrence, recurrence
from stepwatch.engine.diagnosis.analysis.gpu_history import GpuHistory
from stepwatch.engine.diagnosis.analysis.habits import Habits, habits_of
from stepwatch.engine.diagnosis.analysis.history import History
from stepwatch.engine.diagnosis.analysis.memory_use import MemoryUse, memory_use
from stepwatch.engine.diagnosis.analysis.pace import Pace
from stepwatch.engine.diagnosis.analysis.stages import Stage
from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.diagnosis.analysis.waits import Waits
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.job import Expectation
from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.remedy import Remedy

LEAST_COST_SECONDS = 0.005  # a step. Less is within the noise of a busy host.
WHILE_HELD = 0.75


@dataclass(frozen=True)
class RankFacts:
    rank: Rank
    now: float
    config: Config
    expectation: Expectation
    history: History
    gpu: GpuHistory | None
    held: Mapping[Cause, Finding]
    found: Mapping[Cause, Finding]  # by the rules before this one
    is_training: bool  # it runs, or this is the last verdict on it
    steady: Steady | None
    latest: Steady | None  # the newer half of it
    excused_until: float  # every rank of its job, for standing still
    remedy: Remedy | None  # for running out of memory
    ended_in_hang_of: int | None  # the rank that hung, as earlier rounds saw it

    def bar(self, cause: Cause, threshold: float) -> float:
        """A finding that holds has a lower bar, so that a figure near the threshold does not flap."""
        return threshold * WHILE_HELD if cause in self.held else threshold

    @property
    def still_seconds(self) -> float:
        since = max(self.rank.moved_at, self.excused_until)
        return max(0.0, self.now - since) if self.rank.status == "running" else 0.0

    @property
    def is_current(self) -> bool:
        """It runs, or this is the last verdict on it and none came before."""
        return self.rank.status == "running" or (self.is_training and self.steady is not None)

    @cached_property
    def habits(self) -> Habits:
        return habits_of(self.rank, self.steady, self.memory)

    @cached_property
    def memory(self) -> MemoryUse | None:
        if self.latest is None or not self.is_training:
            return None
        return memory_use(self.rank, self.gpu.reading if self.gpu else None, self.latest)


@dataclass(frozen=True)
class JobFacts:
    ranks: Mapping[int, RankFacts]  # of the latest launch, on this node
    all_ranks: Mapping[int, RankFacts]
    world_size: int
    found: Set[Cause]  # on any rank, by the rules before this one
    in_turn: Set[Cause]  # those of them that hold up one rank after another
    paces: Mapping[int, Pace] = field(default_factory=dict)  # over the window
    latest_paces: Mapping[int, Pace] = field(default_factory=dict)
    standing: tuple[RankFacts, ...] = ()  # still for long enough to be looked at
    stalled: Set[int] = frozenset()  # past the hang limit, with no excuse
    waits: Waits | None = None  # known when every rank is in view and names its waits

    @property
    def is_whole(self) -> bool:
        return len(self.ranks) >= self.world_size

    @cached_property
    def unthrottled_rank(self) -> RankFacts | None:
        return next((f for f in self.ranks.values() if f.latest and f.gpu and not f.gpu.throttle), None)

    @cached_property
    def held(self) -> Set[Cause]:
        return {cause for facts in self.ranks.values() for cause in facts.held}

    @property
    def has_straggler(self) -> bool:
        """Now or just before, so that the window may still hold its steps."""
        return "straggler" in self.found or "straggler" in self.held

    @property
    def hung_rank(self) -> int | None:
        """The rank that the job stands still for."""
        for number, facts in self.all_ranks.items():
            for finding in (*facts.found.values(), *facts.held.values()):
                if CAUSES[finding.cause].is_stop:
                    return finding.rank_when_on(number)
        return None

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the ranks take costly turns at being slow."""
        waits = self.waits
        turns = waits.turns / waits.step if waits and waits.is_shared else 0.0
        return any(
            "uneven_work" in facts.held or turns > facts.config.thresholds.uneven_share
            for facts in self.ranks.values()
        )

    @cached_property
    def stage_numbers(self) -> dict[int, int | None]:
        """By rank."""
        return {n: f.expectation.stage_of(f.rank) for n, f in self.ranks.items()}

    @cached_property
    def stage_count(self) -> int:
        stated = max((facts.expectation.spec.pipeline_parallel for facts in self.ranks.values()), default=1)
        return max(stated, len(set(self.stage_numbers.values()) - {None}))

    @cached_property
    def stages(self) -> dict[int, Stage]:
        return self.stages_by(self.paces)

    def stages_by(self, paces: Mapping[int, Pace]) -> dict[int, Stage]:
        members: dict[int, list[int]] = {}
        for number in paces:
            if (stage := self.stage_numbers[number]) is not None:
                members.setdefault(stage, []).append(number)
        return {
            stage: Stage.of(ranks, paces, self.ranks[ranks[0]].config.thresholds.straggler)
            for stage, ranks in members.items()
        }

    @cached_property
    def stage_work(self) -> dict[int, float]:
        """Of each stage's healthy ranks. The loader and the collector have causes of their own."""
        work = {}
        for number, stage in self.stages.items():
            ranks = [self.ranks[n] for n in stage.ranks if "straggler" not in self.ranks[n].found]
            work[number] = fmean(map(self.model_work, ranks or [self.ranks[stage.usual]]))
        return work

    @cached_property
    def recurring_stalls(self) -> dict[str, Recurrence]:
        """Of the loader, the collector and the script's own code, on whichever ranks."""
        steady = next((facts.steady for facts in self.ranks.values() if facts.steady), None)
        delays = [delay for facts in self.ranks.values() for delay in facts.history.delays.kept]
        return {
            phase: found
            for phase in ("data", "gc", "other")
            if steady and (found := recurrence([each for each in delays if each.phase == phase], steady))
        }

    def model_work(self, facts: RankFacts) -> float:
        phases = facts.steady.phases if facts.steady else {}
        return self.paces[facts.rank.number].work - phases.get("data", 0.0) - phases.get("gc", 0.0)

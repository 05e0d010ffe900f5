"""A job's ranks on this node, and what is known of the job as a whole."""

import bisect
import functools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from stepwatch.devices.reading import GpuReading
from stepwatch.engine.ending import Verdict, verdict_of
from stepwatch.engine.state.budget import JOB_BYTES
from stepwatch.engine.state.description import MODEL_KEY, Description, decoded
from stepwatch.engine.state.owner import Owner
from stepwatch.engine.state.quota import Allowance
from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.remedy import Remedy, remedy
from stepwatch.engine.state.time_ledger import MfuBasis
from stepwatch.engine.state.timekeeper import Timekeeper
from stepwatch.jobspec import JobConfig
from stepwatch.model.flop import TokenCost, token_cost
from stepwatch.model.hardware import find_gpu, peak_flops, share_of_card
from stepwatch.model.job import JobSpec
from stepwatch.model.memory import predict
from stepwatch.model.memory.prediction import Prediction
from stepwatch.model.peak import Peak
from stepwatch.model.rehearsed import ExpectedStep, RehearsedStep
from stepwatch.model.state import model_state_bytes, vs_ddp_ratio
from stepwatch.wire.messages import Hello, Step

log = logging.getLogger(__name__)

STEP_BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 60.0, 150.0, 600.0)
_peak_flops = functools.lru_cache(maxsize=64)(peak_flops)
_share_of_card = functools.lru_cache(maxsize=64)(share_of_card)


@dataclass(frozen=True)
class Expectation:
    """What arithmetic says of a job. Worked out once for each change to its keys."""

    spec: JobSpec
    model_state_bytes: int | None
    vs_ddp_ratio: float | None
    prediction: Prediction
    token_cost: TokenCost | None

    @classmethod
    def of(cls, spec: JobSpec) -> "Expectation":
        return cls(spec, model_state_bytes(spec), vs_ddp_ratio(spec), predict(spec), token_cost(spec))

    def stage_of(self, rank: Rank) -> int | None:
        """Ranks of one stage do the same work. None for a rank of a pipeline that does not say its place."""
        if place := rank.hello.coordinates:
            return place.pipeline
        return 0 if self.spec.pipeline_parallel == 1 else None

    def peak_of(self, rank: Rank) -> Peak | None:
        return self.prediction.peak_of(self.stage_of(rank))

    def other_card(self, cards: Iterable[str | None]) -> str | None:
        """One of these that the job's step was not rehearsed for."""
        step = self.spec.rehearsed and self.spec.rehearsed.step
        others = (card for card in set(cards) if step and card and _name_of(card) != step.gpu)
        return min(others, default=None)

    def step_on(self, cards: Iterable[str | None]) -> ExpectedStep | None:
        return self.spec.rehearsed.step if self.spec.rehearsed and not self.other_card(cards) else None

    def mfu_basis_on(self, gpu: GpuReading | None, rank: Rank) -> MfuBasis | None:
        """With no precision stated, the 16-bit peak, so that MFU is never flattered."""
        peak, model = self.spec.peak_flops, _model_of(rank, gpu)
        if model and "MIG" in model:  # the name does not tell the slice's share of the card
            model = None
        if peak is None and model:
            precision = self.spec.precision if "precision" in self.spec.given else "fp16"
            peak = _peak_flops(model, precision)
            if peak and (piece := rank.slice_of(gpu)):
                share = _share_of_card(model, piece.multiprocessors)
                peak = share and share * peak
        return MfuBasis(self.token_cost, self.spec.mesh, peak, self._rehearsed_step(rank)) if peak else None

    def _rehearsed_step(self, rank: Rank) -> RehearsedStep | None:
        """A pipeline's rehearsal gives only one stage's, and none sees inside a library's own kernel."""
        spec, setup = self.spec, rank.hello.setup
        if setup and setup.hides_flop and not setup.compiler_hides_flop:
            return None
        if not (spec.rehearsed and spec.rehearsed.flop_per_step) or spec.pipeline_parallel > 1:
            return None
        rows = (spec.micro_batch_size or 0) * spec.gradient_accumulation
        tokens = rows * (spec.sequence_length or 0) // spec.context_parallel
        return RehearsedStep(spec.rehearsed.flop_per_step, tokens or None)


def _model_of(rank: Rank, gpu: GpuReading | None) -> str | None:
    return (gpu.identity.model if gpu and gpu.source == "nvml" else None) or rank.hello.gpu_model


def _card_of(rank: Rank, gpu: GpuReading | None) -> str | None:
    if rank.setup.device not in (None, "cuda"):
        return rank.setup.device
    return "a MIG slice" if rank.slice_of(gpu) else _model_of(rank, gpu)


@functools.lru_cache(maxsize=64)
def _name_of(model: str) -> str | None:
    gpu = None if "MIG" in model else find_gpu(model)
    return gpu.name if gpu else None


_NOTHING_KNOWN = Expectation.of(JobSpec(""))


class Job:
    def __init__(self, name: str, config: JobConfig, claimed_name: str | None = None) -> None:
        self.name = name
        self.claimed_name = claimed_name or name  # the second live job that claims one gets `name~2`
        self.config = config  # under the trainers' own name for it, with nothing of the scheduler's
        self.ranks: dict[int, Rank] = {}
        self.ended: set[Rank] = set()
        self.unjudged: set[Rank] = set()  # connected since the job last ended
        self.endings = 0
        self.is_summarised = False
        self.last_ended: Rank | None = None  # until the endings have been weighed again
        self.launch: set[Rank] = set()  # the ranks that were last weighed
        self.charged_bytes = 0
        self.user: int | None = None
        self.founder = ""  # the sender in whose quota it counts
        self.predictions: Allowance | None = None
        self.step_counts = [0] * (len(STEP_BOUNDS) + 1)
        self.step_seconds = 0.0
        self.timekeeper = Timekeeper()
        self._described: Description = {}
        self.expectation = _NOTHING_KNOWN
        self._is_outdated = True
        self._remedy: tuple[Expectation, Remedy | None] | None = None

    @property
    def is_live(self) -> bool:
        return len(self.ended) < len(self.ranks)

    @property
    def owner(self) -> Owner:
        latest = max(self.ranks.values(), key=lambda rank: rank.began_at, default=None)
        return Owner.of(latest.hello) if latest else Owner()

    @property
    def footprint_bytes(self) -> int:
        return JOB_BYTES + sum(map(len, self._described.values()))

    def is_changed_by(self, description: Description) -> bool:
        return not description.items() <= self._described.items()

    def weigh_endings(self) -> None:
        """Not at each rank's end, which would take quadratic time, but before anything reads them."""
        last, self.last_ended = self.last_ended, None
        if last is None:
            return
        self.launch = {rank for rank in self.ranks.values() if rank.ran_beside(last)}
        endings = {rank: rank.own_ending for rank in self.launch if rank.own_ending}
        for rank, ending in zip(endings, verdict_of(list(endings.values())).endings, strict=True):
            rank.ending = ending

    def verdict(self, stuck: int | None) -> Verdict:
        ranks = sorted(self.launch, key=lambda rank: rank.number)
        return verdict_of([rank.ending for rank in ranks if rank.ending], stuck=stuck)

    def remove(self, rank: Rank) -> None:
        del self.ranks[rank.number]
        self.ended.discard(rank)
        self.launch.discard(rank)
        self.unjudged.discard(rank)

    def predict(self) -> None:
        """Past its user's allowance, a job keeps its last prediction for now, or does without one."""
        if self._is_outdated:
            is_costly = self.config.architecture or MODEL_KEY in self._described
            if not is_costly or self.predictions is None or self.predictions.take():
                self.expectation, self._is_outdated = self._expect(self.config, self._described), False
        if self.expectation is _NOTHING_KNOWN:
            plain = {key: text for key, text in self._described.items() if key != MODEL_KEY}
            self.expectation = self._expect(replace(self.config, architecture=None), plain)

    def _expect(self, config: JobConfig, description: Description) -> Expectation:
        described = decoded(description)
        spec = config.resolve(described | self._summed_weights(described.get("pipeline_parallel")))
        for warning in spec.warnings:
            log.debug("job %r: %.300r", self.name, warning)
        return Expectation.of(spec)

    def _summed_weights(self, stage_count: object) -> dict[str, object]:
        """Nothing until every stage has told its part."""
        hellos = (rank.hello for rank in self.ranks.values())
        stages = {each.coordinates.pipeline: each.stage for each in hellos if each.coordinates and each.stage}
        if not stages or not len(stages) == max(stages) + 1 == stage_count:
            return {}
        return {
            "parameters": sum(stage.parameters for stage in stages.values()),
            "trainable_parameters": sum(stage.trainable_parameters for stage in stages.values()),
        }

    def note_stage(self, hello: Hello) -> None:
        """Before the hello's rank takes it."""
        rank = self.ranks.get(hello.rank)
        self._is_outdated |= hello.stage != (rank.hello.stage if rank else None)

    def remedy(self, rank: Rank, gpu: GpuReading | None) -> Remedy | None:
        """For running out of memory. The search takes many predictions, so it is made once."""
        failure, capacity, expectation = rank.out_of_memory, rank.capacity_on(gpu), self.expectation
        if failure is None or not capacity or expectation.prediction.peak is None:
            return None
        if self._remedy is None or self._remedy[0] is not expectation:
            if self.predictions and not self.predictions.take():
                return None
            self._remedy = expectation, remedy(expectation.spec, capacity, failure)
        return self._remedy[1]

    def configure(self, config: JobConfig) -> None:
        self._is_outdated |= config != self.config
        self.config = config

    def describe(self, description: Description, fresh: bool) -> None:
        """Ranks add to each other's description. A `fresh` launch starts it anew."""
        described = description if fresh else self._described | description
        if described != self._described:
            self._described, self._is_outdated = described, True
            if fresh:
                self.expectation = _NOTHING_KNOWN

    def settle(self, rank: Rank, gpu: GpuReading | None, now: float) -> None:
        rank.card = _card_of(rank, gpu)
        rank.ledger.mfu_basis = self.expectation.mfu_basis_on(gpu, rank)
        self.timekeeper.settle(rank, now)

    def observe(self, step: Step) -> None:
        if step.steps:
            seconds = (
                max(0.0, step.seconds - step.phases.get("compile", 0.0)) if step.phases else step.seconds
            )
            self.step_counts[bisect.bisect_left(STEP_BOUNDS, seconds / step.steps)] += step.steps
            self.step_seconds += seconds

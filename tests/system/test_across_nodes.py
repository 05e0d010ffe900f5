"""Each job goes to an engine that sees every rank, and to several nodes whose scrapes promtool judges."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from stepwatch.config import Thresholds
from tests.support.spread import Spread

USUAL = {"data": 0.02, "forward": 0.3, "backward": 0.63, "optimizer": 0.05}
EVERY_RANK = None


@dataclass
class Scenario:
    found: dict  # the ranks of each cause
    fault: Callable = lambda *_: {}  # from a rank, a step and dice, to the seconds added to its phases
    replicas: int = 4
    stages: int = 1
    tensor: int = 1
    micro_batches: int = 32
    a_node: int = 2
    transfer: Callable = lambda _: 0.05
    thresholds: dict = field(default_factory=dict)
    seconds: int = 75

    @property
    def places(self):
        return [
            {"pipeline": stage, "data": replica, "tensor": part}
            for stage in range(self.stages)
            for replica in range(self.replicas)
            for part in range(self.tensor)
        ]

    def play(self):
        keys = {"pipeline_parallel": self.stages, "tensor_parallel": self.tensor}
        keys["gradient_accumulation"] = self.micro_batches
        job = Spread(self.places, self.a_node, keys, thresholds=Thresholds(**self.thresholds))
        noise, number = random.Random(0), 0
        while job.seconds < self.seconds:
            number += 1
            ranks = [{phase: s * noise.gauss(1, 0.02) for phase, s in USUAL.items()} for _ in self.places]
            for rank, own in enumerate(ranks):
                for phase, seconds in self.fault(rank, number, random.Random(number)).items():
                    own[phase] = own.get(phase, 0.0) + seconds
            work = [sum(own.values()) for own in ranks]
            length = self._slowest_pipeline(work) + self.transfer(noise)
            phases = [{**own, "communication": length - sum(own.values())} for own in ranks]
            job.take_step(length, [{"phases": each} for each in phases])
        return job

    def _slowest_pipeline(self, work):
        """One micro-batch passes through every stage, and the rest follow at the slowest stage's pace."""
        width, batches = self.replicas * self.tensor, self.micro_batches
        pipelines = (work[first::width] for first in range(width))
        return max((sum(stages) + (batches - 1) * max(stages)) / batches for stages in pipelines)


def slow(*ranks, by=0.6, phase="backward", every=1, after=0):
    return lambda rank, step, _: {phase: by} if rank in ranks and step % every == 0 and step > after else {}


def lengths(spread, replicas=4, tensor=1, after=0):
    def fault(rank, step, dice):
        extra = [dice.uniform(0, spread) for _ in range(replicas)]
        return {"backward": extra[rank // tensor % replicas]} if step > after else {}

    return fault


def in_turn(phase, ranks=4):
    return lambda rank, _, dice: {phase: 0.7} if dice.randrange(ranks) == rank else {}


def together(*faults):
    return lambda *arguments: {phase: s for fault in faults for phase, s in fault(*arguments).items()}


def slow_network(_):
    return 1.0


PIPELINE = {"replicas": 2, "stages": 3}
SCENARIOS = {
    "healthy": Scenario({}),
    "a healthy pipeline": Scenario({}, **PIPELINE),
    "a slow rank alone on its node": Scenario({"straggler": [2]}, slow(2), a_node=1),
    "most ranks are slow": Scenario({"straggler": [1, 2, 3]}, slow(1, 2, 3), a_node=1),
    "a slow rank beside a much slower one": Scenario(
        {"straggler": [1, 2]}, together(slow(1, by=0.5), slow(2, by=2)), a_node=1
    ),
    "a rank is late in every tenth step": Scenario(
        {"straggler": [1]}, slow(1, by=3, every=10), a_node=1, seconds=120
    ),
    "every rank is late in every tenth step": Scenario({}, slow(0, 1, 2, 3, by=3, every=10), seconds=120),
    "a slow rank in a pipeline": Scenario({"straggler": [3]}, slow(3), **PIPELINE, a_node=1),
    "a heavy stage": Scenario({"stage_imbalance": [4, 5]}, slow(4, 5), **PIPELINE),
    "a slow rank that a heavy stage hides": Scenario(
        {"stage_imbalance": [4, 5]}, together(slow(4, 5, by=1), slow(0, by=0.5)), **PIPELINE, a_node=1
    ),
    "a first stage that waits for data": Scenario(
        {"input_bound": [0, 1]}, slow(0, 1, phase="data"), **PIPELINE
    ),
    "few micro-batches": Scenario({"pipeline_bubble": EVERY_RANK}, **PIPELINE, micro_batches=2),
    "uneven lengths": Scenario({"uneven_work": EVERY_RANK}, lengths(3), a_node=1),
    "uneven lengths in a pipeline": Scenario({"uneven_work": EVERY_RANK}, lengths(4), stages=2),
    "slightly uneven lengths under tensor parallelism": Scenario(
        {}, lengths(0.6, replicas=2, tensor=4), replicas=2, tensor=4, a_node=4
    ),
    "lengths that change on all ranks at once": Scenario({}, lengths(3, replicas=1)),
    "loaders stall in turn": Scenario({"input_bound": EVERY_RANK}, in_turn("data")),
    "collectors stall in turn": Scenario({"gc_pauses": EVERY_RANK}, in_turn("gc", 8), replicas=8),
    "a slow network": Scenario({"communication_bound": EVERY_RANK}, transfer=slow_network),
    "a slow network under a pipeline": Scenario(
        {"communication_bound": EVERY_RANK}, **PIPELINE, transfer=slow_network
    ),
    "a jittery network": Scenario({}, replicas=8, transfer=lambda dice: dice.uniform(0, 0.7)),
    "a rank turns slow": Scenario({"straggler": [2]}, slow(2, after=60), a_node=1, seconds=150),
    "a stage turns heavy": Scenario(
        {"stage_imbalance": [2, 3]}, slow(2, 3, after=60), replicas=2, stages=2, seconds=150
    ),
    "a higher threshold for a straggler": Scenario({}, slow(2), a_node=1, thresholds={"straggler": 0.9}),
    "a lower one": Scenario({"straggler": [2]}, slow(2, by=0.09), a_node=1, thresholds={"straggler": 0.05}),
    "a higher one for stages": Scenario({}, slow(4, 5), **PIPELINE, thresholds={"imbalance_share": 0.5}),
    "a higher one for the bubble": Scenario(
        {}, **PIPELINE, micro_batches=2, thresholds={"bubble_share": 0.8}
    ),
    "a higher one for uneven work": Scenario({}, lengths(3), a_node=1, thresholds={"uneven_share": 0.6}),
    "a higher one for the network": Scenario(
        {}, transfer=slow_network, thresholds={"communication_share": 0.7}
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_rules_find_what_the_engine_finds(name, tmp_path):
    scenario = SCENARIOS[name]
    everyone = range(len(scenario.places))
    expected = {(cause, rank) for cause, ranks in scenario.found.items() for rank in ranks or everyone}
    job = scenario.play()
    assert job.findings == expected
    labels = (f'{{cause="{c}",rank="{rank}",instance="{rank // job.a_node}"}}' for c, rank in expected)
    answers = {
        "sum by (cause, rank, instance) (rank_cause:stepwatch_finding:merged)": dict.fromkeys(labels, 1),
        "count(rank:stepwatch_step_work_seconds:excess)": {"{}": len(everyone)},  # so silence is a verdict
    }
    assert job.ask_promtool(tmp_path, answers) == ""


@pytest.mark.parametrize(
    ("tensor", "stages", "context", "stages_that_count"),
    [(1, 1, 1, 1), (2, 1, 1, 1), (1, 1, 2, 1), (2, 2, 2, 2), (1, 2, 1, 1)],
)
def test_tokens_and_samples_count_once(tensor, stages, context, stages_that_count, tmp_path):
    """Two replicas each take four samples of 1,000 tokens, in steps of 7.5 seconds."""
    places = [{"pipeline": stage} for stage in range(stages) for _ in range(2 * tensor * context)]
    keys = {"tensor_parallel": tensor, "pipeline_parallel": stages, "context_parallel": context}
    job = Spread(places, max(1, len(places) // 4), keys | {"flop_per_token": 3e9, "peak_flops": 1e13})
    counts = {"tokens": 4000 // context, "samples": 4}
    records = [
        {"phases": {"forward": 7.5}, **(counts if p["pipeline"] < stages_that_count else {})} for p in places
    ]
    while job.seconds < 330:
        job.take_step(7.5, records)
    scores, tokens = job.whole.status().jobs[0].scores, 8000 / 7.5
    mfu = tokens * 3e9 / (len(places) * 1e13)
    assert (scores.tokens_per_second, scores.mfu) == pytest.approx((tokens, mfu))
    rules = {"tokens:rate5m": tokens, "samples:rate5m": 8 / 7.5, "mfu:ratio_rate5m": mfu}
    answers = {
        f"round(training_job:stepwatch_{name} / {value}, 0.01)": {'{training_job="job"}': 1}
        for name, value in rules.items()
    }
    assert job.ask_promtool(tmp_path, answers) == ""

"""From the played ranks' traces to the job's speed, or to why that cannot be told."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwatch.model.hardware import find_gpu, peak_flops
from stepwatch.model.job import JobSpec
from stepwatch.model.speed import trace
from stepwatch.model.speed.card import Card, card_of
from stepwatch.model.speed.estimate import estimate
from stepwatch.model.speed.network import usual_gigabits
from stepwatch.planning.outcome import Outcome
from stepwatch.planning.speed import RunSize, Speed
from stepwatch.planning.target import Target


class Timed(NamedTuple):
    speed: Speed | None
    why_not: str | None = None
    assumptions: tuple[str, ...] = ()


def time_step(
    outcomes: list[Outcome], spec: JobSpec, target: Target, flop: float | None, run: RunSize
) -> Timed:
    traces = {each.rank: each.trace for each in outcomes if each.trace}
    if (gpu := find_gpu(target.name)) is None:
        return Timed(None, "a size says nothing of a card's speed, so give --gpu a name")
    if min(each.steps for each in outcomes) < 2:
        return Timed(None, "a first step also sets the job up, so it takes two")
    if len(traces) < len(outcomes):
        return Timed(None, "a step has too many operators to follow; rehearse it with less accumulation")
    if spec.offload != "none":
        return Timed(None, "what an offloaded job computes on the CPU is not predicted")
    if not all(any(work[0].kind != "unknown" for work in each.operators) for each in traces.values()):
        return Timed(None, "its operators cannot be seen, which takes PyTorch 2.9 or later")
    card, first = card_of(gpu.name, gpus=spec.world_size), outcomes[0].last_step
    gigabits = run.gigabits or usual_gigabits(card)
    tokens, samples = (
        each / first.steps if first and first.steps and (each := getattr(first, key)) else None
        for key in ("tokens", "samples")
    )
    speed = Speed(
        step=estimate(traces, card, gigabits),
        gpus=spec.world_size,
        tokens=tokens and tokens * spec.world_size / spec.model_parallel,
        samples=samples and samples * spec.world_size / spec.mesh.ranks_a_sample,
        own_samples=samples,
        flop=flop,
        peak_flops=peak_flops(gpu.name, spec.precision),
        run=run,
    )
    return Timed(speed, None, tuple(_assumptions(traces[0], card, run)))


def _assumptions(step: trace.Trace, card: Card, run: RunSize) -> Iterator[str]:
    if not card.is_measured:
        yield f"no kernel was timed on the {card.name}: its data sheet gives its speed, with a wider range"
    groups = (step.exchanges[each.subject] for each in step.actions if each.kind == trace.EXCHANGE)
    transfers = [each for group in groups for each in group]
    if any(each.nodes > 1 for each in transfers) and not run.gigabits:
        yield f"each GPU is taken to have {usual_gigabits(card):g} Gb/s to other nodes; --network sets that"
    if any(each.ranks > each.nodes for each in transfers):
        yield f"a node's cards are taken to be joined by {'NVLink' if card.chip.nvlink_gb_s else 'PCIe'}"

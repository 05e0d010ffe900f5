"""A plan for a terminal, line by line."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from stepwatch.jobspec.recipe_notes import RecipeNotes, Unread
from stepwatch.model.fit.layouts import FittingLayout
from stepwatch.model.fit.search import MAX_GPUS, MAX_MICRO_BATCH
from stepwatch.model.fit.trials import Keys, Trial
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.prediction import Stage
from stepwatch.model.mesh import Mesh
from stepwatch.model.peak import Peak
from stepwatch.parsing.errors import printable
from stepwatch.planning.plan import Fit, Plan
from stepwatch.views.words import size

BAR_WIDTH = 32
LINE_WIDTH = 100
_VERDICTS = {
    "fits": "fits",
    "tight": "tight: it may run out of memory, and `stepwatch rehearse` on your command settles it",
    "does_not_fit": "does not fit",
    None: "no verdict without a peak",
}


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def plan_as_text(plan: Plan, block: str = "█") -> str:
    peak = plan.prediction.peak
    said_above = (*plan.spec.warnings, plan.prediction.why_no_peak)
    return joined(
        heading(plan.spec),
        breakdown(peak, block, len(plan.prediction.stages)) if peak else _no_peak(plan),
        _totals(plan),
        _stages(plan.prediction.stages) if len(plan.prediction.stages) > 1 else (),
        _recipe(plan.job.recipe) if plan.job.recipe else (),
        notes("Warnings", plan.spec.warnings),
        notes("Assumptions", [note for note in plan.assumptions if note not in said_above]),
        _fit(plan, plan.fit) if plan.fit else (),
        _layouts(plan.spec, plan.fit.layouts) if plan.fit and plan.fit.layouts else (),
    )


def joined(*sections: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def flags(keys: Keys) -> str:
    return " ".join(
        flag(key) if value is True else f"{flag(key)} {str(value).lower()}" for key, value in keys.items()
    )


def _axes(mesh: Mesh) -> str:
    return ", ".join(f"{axis} {count}" for axis, count in asdict(mesh).items() if count > 1)


def row(label: str, value: str) -> str:
    return f"  {label:<23}{value}"


def _device_range(peak: Peak) -> str:
    return f"{size(peak.device_low_bytes)} to {size(peak.device_high_bytes)}"


def heading(spec: JobSpec) -> Iterator[str]:
    if spec.parameters is None:
        yield spec.name
        return
    family = f"{spec.architecture.family.name}, " if spec.architecture else ""
    held, trainable = spec.of_all_models("parameters"), spec.of_all_models("trainable_parameters")
    trained = "" if trainable in (None, held) else f", {trainable:,} trainable"
    yield f"{spec.name}: {family}{held:,} parameters{trained}"
    ranks = f"{spec.world_size:,} GPU{'s' * (spec.world_size > 1)}"
    layout = (
        ranks if "world_size" in spec.given or spec.framework == "single" else "",
        *(spec.framework, spec.sharding, spec.precision, spec.optimizer),
        _axes(spec.mesh) if spec.mesh.is_split else "",
        f"offload {spec.offload}" if spec.offload != "none" else "",
    )
    yield "  " + ", ".join(filter(None, layout))
    if spec.micro_batch_size and spec.sequence_length:
        recomputed = ", activation checkpointing" if spec.activation_checkpointing else ""
        yield (
            f"  {spec.micro_batch_size:,} x {spec.sequence_length:,} tokens, accumulation "
            f"{spec.gradient_accumulation}, {spec.attention} attention, {spec.loss} loss{recomputed}"
        )


def breakdown(peak: Peak, block: str, stages: int) -> Iterator[str]:
    where = "each GPU of the highest stage" if stages > 1 else "each GPU"
    yield f"Peak on {where}: {size(peak.allocated_bytes)}, in {peak.phase} ({peak.moment})"
    largest = max(peak.components.values())
    for name, count in peak.components.items():
        if count:
            share, bar = count / peak.allocated_bytes, block * round(BAR_WIDTH * count / largest)
            yield row(name.replace("_", " "), f"{size(count):>10} {share:4.0%}  {bar}").rstrip()


def _no_peak(plan: Plan) -> Iterator[str]:
    yield from textwrap.wrap(printable(f"No peak: {plan.prediction.why_no_peak}"), LINE_WIDTH)
    if plan.missing_keys:
        yield f"  Add {', '.join(map(flag, plan.missing_keys))}."


def peak_rows(peak: Peak) -> Iterator[str]:
    yield row("nvidia-smi would show", _device_range(peak))
    yield row("peak by phase", ", ".join(f"{phase} {size(n)}" for phase, n in peak.phase_bytes.items()))


def _totals(plan: Plan) -> Iterator[str]:
    if peak := plan.prediction.peak:
        yield from peak_rows(peak)
    if plan.model_state_bytes is not None:
        ratio = f" ({plan.vs_ddp_ratio:.3g} of DDP's)" if plan.vs_ddp_ratio not in (None, 1) else ""
        yield row("model state", size(plan.model_state_bytes) + ratio)
    if plan.prediction.host_bytes:
        yield row("host memory", f"{size(plan.prediction.host_bytes)} for each GPU")
    if plan.flop_per_token:
        yield row("FLOP a token", f"{plan.flop_per_token:.4g}")


def _stages(stages: Sequence[Stage]) -> Iterator[str]:
    yield "Peak of each pipeline stage"
    for place, (layers, peak) in enumerate(stages):
        label = f"stage {place}, {layers} layer{'s' * (layers > 1)}"
        yield row(label, f"{size(peak.allocated_bytes):>10}  in {peak.phase} ({peak.moment})")


def _recipe(recipe: RecipeNotes) -> Iterator[str]:
    def sentence(key: Unread) -> str:
        way_out = f", unless {flag(key.settled_by)} is given" if key.settled_by else ""
        cost = f"; there is no verdict{way_out}" if key.withholds_verdict else ""
        return f"{key.key}{f' (line {key.line})' if key.line else ''}: {key.reason}{cost}"

    if not recipe.unread:
        yield f"Every key of this {recipe.trainer} recipe was understood."
    title = f"Keys of this {recipe.trainer} recipe that were not understood, or are not counted"
    yield from notes(title, [sentence(key) for key in recipe.unread])


def notes(title: str, sentences: Sequence[str]) -> Iterator[str]:
    if sentences:
        yield title
    wrapper = textwrap.TextWrapper(LINE_WIDTH, "  - ", "    ", break_on_hyphens=False, break_long_words=False)
    for note in sentences:
        yield from wrapper.wrap(printable(note))


def _figure(trial: Trial) -> str:
    if trial.peak is None:
        return "no peak"
    host = f", host {size(trial.host_bytes)}" if trial.host_bytes else ""
    return f"peak {size(trial.peak.allocated_bytes)}, nvidia-smi {_device_range(trial.peak)}{host}"


def _fit(plan: Plan, fit: Fit) -> Iterator[str]:
    has_peak = plan.prediction.peak is not None
    by_state = "; model state alone is too big" if fit.verdict and not has_peak else ""
    yield f"{fit.target.name} ({size(fit.target.memory_bytes)}): {_VERDICTS[fit.verdict]}{by_state}"
    if plan.spec.rehearsed:
        return
    if batch := fit.largest_micro_batch:
        more = " or more" if batch.count == MAX_MICRO_BATCH else ""
        yield row("largest micro-batch", f"{batch.count:,}{more} ({_figure(batch.trial)})")
    elif has_peak:
        yield row("largest micro-batch", "none leaves a safe margin")
    if gpus := fit.fewest_gpus:
        others = {key: value for key, value in gpus.trial.keys.items() if key != "world_size"}
        layout = f" with {flags(others)}" if others else ""
        yield row("fewest GPUs", f"{gpus.count:,}{layout} ({_figure(gpus.trial)})")
    elif fit.fewest_gpus_for_state:
        yield row("fewest GPUs", f"at least {fit.fewest_gpus_for_state:,}, for sharded model state alone")
    elif has_peak:
        yield row("fewest GPUs", f"no number up to {MAX_GPUS:,} leaves a safe margin")
    if has_peak and fit.verdict != "fits":
        yield ""
        yield "Changes that fit, cheapest first" if fit.changes else "No change of these keys makes it fit."
    for number, change in enumerate(fit.changes, 1):
        yield f"  {number}. {flags(change.trial.keys)}"
        yield f"     {_figure(change.trial)}"
        yield f"     {'; '.join(change.costs)}"


def _layouts(spec: JobSpec, layouts: Sequence[FittingLayout]) -> Iterator[str]:
    yield f"Layouts that fit on {spec.world_size:,} GPUs, the least split first"
    for number, (mesh, trial) in enumerate(layouts, 1):
        yield f"  {number}. {_axes(mesh)}: {_figure(trial)}"
        yield f"     {flags(trial.keys) or 'the job as it is'}"

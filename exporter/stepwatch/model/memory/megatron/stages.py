"""Walks each pipeline stage through a 1F1B step, and lists the moments that can be its peak."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from stepwatch.model.architecture import Architecture, Layer
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.megatron.activations import Activations, Part
from stepwatch.model.memory.megatron.scope import why_no_peak, why_no_state
from stepwatch.model.memory.megatron.split import Split
from stepwatch.model.memory.megatron.weights import end_weights, layer_weights, model_state
from stepwatch.model.memory.prediction import StageMemory
from stepwatch.model.memory.step import WORKSPACE_BYTES, Moment
from stepwatch.model.memory.tape import Bytes

GROUPED_GEMM_WORKSPACE_BYTES = 4 * 32 * 2**20  # Transformer Engine runs experts on four streams


class _Stage(NamedTuple):
    place: int
    first_layer: int
    layers: tuple[Layer, ...]
    state: Bytes
    caches: int  # made in the first step, and never freed


def megatron_model_state(spec: JobSpec, model: Architecture) -> list[Bytes] | str:
    """Of each stage, for a job whose batch is not known. Text says why there is none."""
    return why_no_state(spec, model) or [stage.state for stage in _stages(Split(spec, model))]


def megatron_stages(spec: JobSpec, model: Architecture) -> list[StageMemory] | str:
    """For a job that gives its batch. Text says why there is no peak."""
    assert spec.micro_batch_size is not None
    assert spec.sequence_length is not None
    if why := why_no_state(spec, model) or why_no_peak(spec, model, spec.sequence_length):
        return why
    split = Split(spec, model)
    sizes = Activations(split, spec.micro_batch_size, spec.sequence_length)
    parts = {key: sizes.layer(layer) for key, layer in model.distinct_layers.items()}
    return [
        StageMemory(len(stage.layers), stage.state, list(_moments(stage, sizes, parts)))
        for stage in _stages(split)
    ]


def _stages(split: Split) -> Iterator[_Stage]:
    held = {key: layer_weights(split, layer) for key, layer in split.model.distinct_layers.items()}
    first_layer = 0
    for place, layers in enumerate(split.stages()):
        pieces = [held[id(layer)] for layer in layers]
        pieces.append(end_weights(split, place == 0, place == split.spec.pipeline_parallel - 1))
        dense, experts = sum(piece.dense for piece in pieces), sum(piece.experts for piece in pieces)
        shapes = {shape for piece in set(pieces) for shape in piece.dummy_shapes}
        caches = sum(rows * columns for rows, columns in shapes) * split.width + WORKSPACE_BYTES
        caches += GROUPED_GEMM_WORKSPACE_BYTES * bool(experts)
        yield _Stage(place, first_layer, layers, model_state(split, dense, experts), caches)
        first_layer += len(layers)


def _moments(stage: _Stage, sizes: Activations, parts: dict[int, Part]) -> Iterator[Moment]:
    spec = sizes.spec
    is_last = stage.place == spec.pipeline_parallel - 1
    # Memory rises from layer to layer, so of those that are alike only the last can be the peak.
    candidates, kept = {}, 0
    for number, layer in enumerate(stage.layers, stage.first_layer + 1):
        candidates[id(layer)] = (number, kept)
        kept += sizes.hidden if spec.activation_checkpointing else parts[id(layer)].kept
    # A stage runs one forward for each stage after it, and one more, before its first backward.
    waiting = kept * (min(spec.pipeline_parallel - stage.place, spec.gradient_accumulation) - 1)
    buffer = sizes.gathered * is_last  # the head gathers its input into a buffer that Megatron keeps

    def moment(phase: str, name: str, saved: int, passing: int, logits: int = 0) -> Moment:
        held = Counter(
            activations=saved, logits=logits, temporaries=stage.caches + passing, communication_buffers=buffer
        )
        return Moment(phase, name, held)

    for key, (number, before) in candidates.items():
        part, saved = parts[key], waiting + before + parts[key].kept
        yield moment("forward", f"the forward of layer {number}", saved, part.forward)
        # A checkpointed layer runs its forward again, beside the gradient of its output.
        again = part.forward + sizes.hidden if spec.activation_checkpointing else 0
        yield moment("backward", f"the backward of layer {number}", saved, max(part.backward, again))
    if is_last:
        head, logits = sizes.head(), sizes.logits(spec.loss != "standard")
        yield moment("forward", "the loss", kept + head.kept, 0, logits.kept + logits.forward)
        gradient = logits.kept + logits.backward
        yield moment("backward", "the backward of the head", kept + head.kept, head.backward, gradient)
    if stage.place == 0:
        yield moment("backward", "the backward of the embeddings", waiting, sizes.embedding_backward())
    yield moment("optimizer", "the optimizer's step", 0, 0)  # it updates in place, from the gradient buffer

"""Which weights LoRA adapts, and how large the adapters are."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stepwatch.model.architecture import Architecture, Weight
from stepwatch.model.job import JobSpec
from stepwatch.model.module_names import module_paths, tower_paths

Shape = tuple[int, ...]


class Adapted(NamedTuple):
    """Names of weights. An image or audio encoder uses the same ones as the text model."""

    text: frozenset[str] = frozenset()
    towers: frozenset[str] = frozenset()


def adapted(model: Architecture, targets: tuple[str, ...]) -> Adapted:
    """No targets are PEFT's "all-linear", which leaves out the embeddings and the head."""
    if not targets:
        return Adapted(_linear_names(_text_weights(model)), _linear_names(model.vision))
    text, towers = _paths(model)
    return Adapted(_matching(text, targets), _matching(towers, targets))


def unmatched_targets(spec: JobSpec, model: Architecture) -> tuple[str, ...]:
    """Those of `lora_targets` that name no layer. PEFT passes over them unless none matches."""
    if not spec.lora_rank or not spec.lora_targets:
        return ()
    paths = [path for named in _paths(model) for each in named.values() for path in each]
    return tuple(target for target in spec.lora_targets if not any(_is_named(p, target) for p in paths))


def adapter_shapes(weights: Iterable[Weight], names: frozenset[str], lora_rank: int) -> tuple[Shape, ...]:
    shapes: list[Shape] = []
    for weight in weights:
        if weight.name in names and len(weight.shape) > 1:
            *experts, outputs, inputs = weight.shape
            rank = lora_rank * weight.rank_multiple * (experts[0] if experts else 1)
            shapes += [(rank, inputs), (outputs, rank)]
    return tuple(shapes)


def adaptable_head(model: Architecture) -> tuple[Weight, ...]:
    """A tied output matrix is not listed in the head, but can have an adapter of its own."""
    return (*model.head, *[Weight("output", (model.vocab_size, model.hidden_size))] * model.tied_head)


def adapter_parameters(model: Architecture, rank: int, targets: tuple[str, ...] = ()) -> int:
    if not rank:
        return 0
    names = adapted(model, targets)

    def count(weights: Iterable[Weight], chosen: frozenset[str] = names.text) -> int:
        return sum(rows * columns for rows, columns in adapter_shapes(weights, chosen, rank))

    layers = {key: count(layer.weights) for key, layer in model.distinct_layers.items()}
    ends = count(model.embeddings + adaptable_head(model)) + count(model.vision, names.towers)
    return ends + sum(layers[id(layer)] for layer in model.layers)


def _text_weights(model: Architecture) -> Iterator[Weight]:
    yield from model.embeddings + model.head
    for layer in model.distinct_layers.values():
        yield from layer.weights


def _linear_names(weights: Iterable[Weight]) -> frozenset[str]:
    return frozenset(weight.name for weight in weights if weight.linear)


def _paths(model: Architecture) -> tuple[dict[str, tuple[str, ...]], dict[str, tuple[str, ...]]]:
    names = _linear_names(_text_weights(model)) | {"tokens", "output"}
    return module_paths(model.family, names), tower_paths(_linear_names(model.vision))


def _matching(paths: dict[str, tuple[str, ...]], targets: tuple[str, ...]) -> frozenset[str]:
    """A weight that joins several modules of an older checkpoint needs each of them named."""
    return frozenset(name for name, each in paths.items() if all(_is_among(path, targets) for path in each))


@functools.lru_cache(maxsize=1024)
def _is_among(path: str, targets: tuple[str, ...]) -> bool:
    return any(_is_named(path, target) for target in targets)


def _is_named(path: str, target: str) -> bool:
    return path == target or path.endswith(f".{target}")

"""Model FLOP for one token, forward and backward. Recomputation is not counted."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch.model.adapters import adapted
from stepwatch.model.architecture import Architecture, Weight
from stepwatch.model.job import JobSpec
from stepwatch.model.mesh import Mesh

TRAINED, FROZEN = 6, 4  # a multiply and an add, in forward, the input's gradient and the weight's
STATE_PRODUCTS = 3  # the delta rule reads its state for the key, updates it, and reads it for the query


@dataclass(frozen=True)
class TokenCost:
    """FLOP for one token, over all the ranks that share it, by the length of its sequence."""

    in_weights: float
    usual_length: int | None = None
    a_key: tuple[tuple[int | None, int], ...] = ()  # by window: scores and their weighted sum, in its layers

    def at(self, length: float | None) -> float | None:
        """By the usual convention, a causal mask saves nothing."""
        if not self.a_key:
            return self.in_weights
        if not (seen := length or self.usual_length):
            return None
        return self.in_weights + sum(min(seen, window or seen) * flop for window, flop in self.a_key)

    def of_rank(self, mesh: Mesh, tokens: float, row_length: float | None) -> float | None:
        """One rank's share. A context rank is fed a piece of each row, which attends to the whole row."""
        flop = self.at(row_length and row_length * mesh.context)
        return None if flop is None else tokens * flop / mesh.ranks_a_token


def flop_per_token(spec: JobSpec) -> float | None:
    """At the job's `sequence_length`."""
    cost = token_cost(spec)
    return cost.at(None) if cost else None


def token_cost(spec: JobSpec) -> TokenCost | None:
    """A parameter count alone gives None: it does not tell experts, embeddings or attention apart."""
    if spec.flop_per_token is not None:
        return TokenCost(spec.flop_per_token)
    model = spec.architecture
    if model is None:
        return None
    matrices = list(_multiplied(model))
    output = model.vocab_size * model.hidden_size * model.predicts_tokens
    weights = output + sum(weight.size * share for weight, share in matrices)
    if spec.lora_rank:
        names = adapted(model, spec.lora_targets).text
        adapters = sum(w.adapter_size(spec.lora_rank) * share for w, share in matrices if w.name in names)
        in_weights = FROZEN * weights + TRAINED * adapters
    else:
        in_weights = (FROZEN + (TRAINED - FROZEN) * _trained_share(spec)) * weights
    a_key: Counter[int | None] = Counter()
    for layer in model.layers:
        if layer.recurrent_state:
            in_weights += TRAINED * STATE_PRODUCTS * layer.recurrent_state
        else:
            both = 2 * layer.head_dim if layer.head_dim else model.head_dim + model.value_head_dim
            a_key[layer.sliding_window] += TRAINED * model.attention_heads * both
    return TokenCost(in_weights, spec.sequence_length, tuple(a_key.items()))


def _multiplied(model: Architecture) -> Iterator[tuple[Weight, float]]:
    """Each matrix of the text model but the output one, with the share of it that a token meets."""
    for layer in model.layers:
        for weight in layer.weights:
            if len(weight.shape) > 1 and not weight.name.endswith(".bias"):
                yield weight, layer.experts_per_token / layer.experts if weight.routed else 1
    yield from ((weight, 1) for weight in model.embeddings + model.head if weight.linear)


def _trained_share(spec: JobSpec) -> float:
    if spec.parameters and spec.trainable_parameters is not None:
        return spec.trainable_parameters / spec.parameters
    return 1

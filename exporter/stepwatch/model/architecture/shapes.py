"""What is known of a model: its tensors, and the switches that decide its activations."""

import math
from dataclasses import dataclass
from functools import cached_property

from stepwatch.model.architecture.family import Family


@dataclass(frozen=True)
class Weight:
    """A matrix is (outputs, inputs). Routed experts are stacked: (experts, outputs, inputs)."""

    name: str
    shape: tuple[int, ...]
    linear: bool = False  # a linear layer that LoRA's "all-linear" adapts
    routed: bool = False  # a token meets only its top-k slices
    rank_multiple: int = 1  # PEFT doubles the rank on experts whose gate and up are one tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def adapter_size(self, lora_rank: int) -> int:
        rank = lora_rank * self.rank_multiple
        return rank * math.prod(self.shape[:-2]) * sum(self.shape[-2:]) if self.linear else 0


@dataclass(frozen=True)
class Layer:
    weights: tuple[Weight, ...]
    mlp_size: int  # of one expert, where there are experts
    experts: int = 0
    experts_per_token: int = 0
    shared_expert_size: int = 0
    sliding_window: int | None = None
    head_dim: int | None = None  # where it is not the model's
    key_value_heads: int | None = None  # likewise
    bare_norms: tuple[str, ...] = ()  # which of q, k and v pass a norm that has no weights
    recurrent_state: int = 0  # the elements that linear attention carries from token to token

    @cached_property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)


@dataclass(frozen=True)
class Architecture:
    family: Family
    model_type: str  # as the file names it
    embeddings: tuple[Weight, ...] = ()
    layers: tuple[Layer, ...] = ()
    head: tuple[Weight, ...] = ()  # a tied output matrix is listed once, among the embeddings
    vision: tuple[Weight, ...] = ()  # image and audio encoders, and their projectors
    tied_head: bool = False
    class_name: str | None = None  # as the file names it; `heads.as_class` gives the model that head
    predicts_tokens: bool = True
    vocab_size: int = 0
    hidden_size: int = 0
    attention_heads: int = 0
    key_value_heads: int = 0
    head_dim: int = 0  # of queries and keys
    value_head_dim: int = 0
    activation: str = ""
    embedding_dropout: float = 0
    attention_dropout: float = 0
    residual_dropout: float = 0
    attention_softcap: float | None = None
    logit_softcap: float | None = None
    parallel_residual: bool = False
    dtype: str | None = None  # of the checkpoint, which says nothing of the precision in training
    warnings: tuple[str, ...] = ()
    library: str | None = None  # whose code runs it, if not that of transformers
    unmodelled: str | None = None  # a part whose weights are counted, but whose activations are not known
    quantization: str | None = None  # of the checkpoint: "nf4", "fp4", "int8", or its quant_method
    guess: str | None = None  # why the tensors are only a guess. With no layers, there is not even that.
    stored_parameters: int | None = None  # as the weights' own files count them, read only for a guess
    unread: str | None = None  # why those files, though there, give no count

    @property
    def is_guessed(self) -> bool:
        return self.guess is not None

    @property
    def experts(self) -> int:
        return max((layer.experts for layer in self.layers), default=0)

    @cached_property
    def distinct_layers(self) -> dict[int, Layer]:
        """By id. Layers that are alike are one object, so each is worked out once."""
        return {id(layer): layer for layer in self.layers}

    @cached_property
    def parameters(self) -> int:
        outside_layers = sum(weight.size for weight in self.embeddings + self.head + self.vision)
        return outside_layers + sum(layer.parameters for layer in self.layers)

"""What each PyTorch operation allocates and saves for backward, on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stepwatch.model.adapters import adapted
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.tape import FULL, HALF, Storage, Tape, Tensor
from stepwatch.model.tuning import NF4_BLOCK, QUANTIZED, frozen_width, is_quantizable

# transformers 5.17 did not save the experts' outputs as it unsorted them. No key names its version.
PYTORCH_OF_TRANSFORMERS_5_27 = (2, 14)


@dataclass(frozen=True)
class Numerics:
    weight_width: int  # of the weights that the modules see
    trained_width: int  # of those that learn
    product_width: int  # of a matrix product
    autocast: bool
    is_frozen: bool  # the model's own weights
    quantized: str | None
    saves_sorted_outputs: bool  # of experts
    lora_rank: int = 0
    adapted: frozenset[str] = frozenset()  # names of weights
    lora_dropout: float = 0.0

    @classmethod
    def of(cls, spec: JobSpec, is_reference: bool = False) -> "Numerics":
        is_mixed, is_frozen = spec.precision.endswith("-mixed"), is_reference or bool(spec.lora_rank)
        autocast = is_mixed and spec.framework in ("single", "ddp")
        is_cast = is_mixed and not autocast  # by the framework, which casts every weight
        width = FULL if autocast or spec.precision == "fp32" else HALF
        if is_frozen and not is_cast:
            width = frozen_width(spec) or width
        quantized = spec.base_weights if is_frozen and spec.base_weights in QUANTIZED else None
        saves_sorted = spec.has_pytorch(PYTORCH_OF_TRANSFORMERS_5_27)
        numerics = cls(
            width, width, HALF if autocast else width, autocast, is_frozen, quantized, saves_sorted
        )
        if is_reference or not spec.lora_rank or not spec.architecture:
            return numerics
        # PEFT makes adapters in fp32, and they stay so unless the framework needs one type for all.
        trained = width if is_cast or spec.framework in ("deepspeed", "fsdp1") else FULL
        names = adapted(spec.architecture, spec.lora_targets).text
        return replace(
            numerics,
            trained_width=trained,
            lora_rank=spec.lora_rank,
            adapted=names,
            lora_dropout=spec.lora_dropout,
        )


class Ops:
    def __init__(self, tape: Tape, numerics: Numerics) -> None:
        self.tape, self.numerics, self.autocast = tape, numerics, numerics.autocast
        self.weight_width, self.trained_width = numerics.weight_width, numerics.trained_width
        self.cached_casts: list[Tensor] = []  # autocast keeps these until the model's forward returns
        self.pinned: list[Storage | None] = []  # until the graph goes, whatever checkpointing does

    def weight(self, elements: int, is_adapter: bool = False) -> Tensor:
        is_trained = is_adapter or not self.numerics.is_frozen
        return self.tape.weight(elements, self.trained_width if is_trained else self.weight_width, is_trained)

    def gathered(self, x: Tensor) -> Tensor:
        """Where a layer's input goes to the ranks that split the layer. Parallel layouts override these."""
        return x

    def scattered(self, x: Tensor) -> Tensor:
        """Where their outputs are summed."""
        return x

    def joined_logits(self, logits: Tensor) -> Tensor:
        return logits

    def sent_to_experts(self, copies: Tensor) -> Tensor:
        return copies

    def returned_by_experts(self, outputs: Tensor) -> Tensor:
        return self.function(outputs) if self.numerics.saves_sorted_outputs else outputs

    def attended(self, q: Tensor, k: Tensor, v: Tensor, kernel: Callable[..., Tensor]) -> Tensor:
        return kernel(q, k, v)

    def cast(self, x: Tensor, width: int) -> Tensor:
        return x if x.width == width else self.tape.op([x], x.elements, width)

    def lowered(self, x: Tensor) -> Tensor:
        """An input of a matrix product. Autocast copies it at each use."""
        if not self.autocast or x.width == HALF:
            return x
        if x.storage is not None:
            return self.cast(x, HALF)
        component, self.tape.component = self.tape.component, "temporaries"
        copy = self.cast(x, HALF)
        self.tape.component = component
        if x.slot:
            self.cached_casts.append(copy)
        return copy

    def raised(self, x: Tensor) -> Tensor:
        """An input of an operation that autocast runs in fp32."""
        return self.cast(x, FULL) if self.autocast else x

    def copy(self, x: Tensor, times: int = 1) -> Tensor:
        """Also a product with a constant."""
        return self.tape.op([x], x.elements * times, x.width)

    def function(self, x: Tensor, scratch_copies: int = 0) -> Tensor:
        """One that saves its input, such as GELU or a power."""
        return self.tape.op([x], x.elements, x.width, saves=[x], scratch=scratch_copies * x.size)

    def tanh(self, x: Tensor) -> Tensor:
        return self.tape.op([x], x.elements, x.width, saves_output=True)

    def softcap(self, x: Tensor) -> Tensor:
        return self.copy(self.tanh(self.copy(x)))

    def softmax(self, x: Tensor) -> Tensor:
        # Its backward first multiplies the gradient by the output.
        return self.tape.op([x], x.elements, x.width, saves_output=True, scratch=x.size)

    def cross_entropy(self, scores: Tensor) -> Tensor:
        log_odds = self.raised(self.tape.op([scores], scores.elements, scores.width, saves_output=True))
        return self.tape.op([log_odds], 1, FULL, saves=[log_odds])

    def add(self, *terms: Tensor) -> Tensor:
        width = max(term.width for term in terms)
        return self.tape.op(terms, max(term.elements for term in terms), width, passes_gradient=True)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """`b` may be broadcast, and then its gradient is a whole product that is summed afterwards."""
        width = max(a.width, b.width)
        scratch = a.elements * width if b.slot and b.elements < a.elements else 0
        return self.tape.op([a, b], a.elements, width, saves=_partners(a, b), scratch=scratch)

    def matmul(self, a: Tensor, b: Tensor, elements: int) -> Tensor:
        b, a = self.lowered(b), self.lowered(a)
        return self.tape.op([a, b], elements, a.width, saves=_partners(a, b))

    def linear(self, x: Tensor, inputs: int, outputs: int, name: str) -> Tensor:
        """`name` is its Weight's. With an adapter, where it has one. Biases are too small to follow."""
        elements, kind = x.elements // inputs * outputs, self.numerics.quantized
        if kind and is_quantizable(name):
            result = (self._nf4 if kind == "nf4" else self._int8)(x, inputs * outputs, elements)
            if name not in self.numerics.adapted:
                return result
            # PEFT's layers for bitsandbytes cast the update and not the sum, and leave casts to autocast.
            if self.autocast:
                return self.add(result, self._update(x, inputs, outputs))
            x = self.cast(x, self.trained_width)
            return self.add(result, self.cast(self._update(x, inputs, outputs), result.width))
        return self.adapt(x, self.matmul(x, self.weight(inputs * outputs), elements), inputs, outputs, name)

    def adapt(self, x: Tensor, result: Tensor, inputs: int, outputs: int, name: str) -> Tensor:
        if name not in self.numerics.adapted:
            return result
        x = self.cast(x, self.trained_width)
        return self.cast(self.add(result, self._update(x, inputs, outputs)), result.width)

    def _update(self, x: Tensor, inputs: int, outputs: int) -> Tensor:
        x = self.dropout(x, self.numerics.lora_dropout)
        rows, rank = x.elements // inputs, self.numerics.lora_rank
        narrow = self.matmul(x, self.weight(inputs * rank, is_adapter=True), rows * rank)
        return self.copy(self.matmul(narrow, self.weight(rank * outputs, is_adapter=True), rows * outputs))

    def _nf4(self, x: Tensor, weights: int, elements: int) -> Tensor:
        """Forward and backward each unpack the matrix and its scales, and nothing is saved."""
        width = self.numerics.product_width
        lowered, scales = self.cast(x, width), weights // NF4_BLOCK * FULL
        unpacked = self.tape.temporary(weights * width + 2 * scales)
        result = self.tape.op([lowered], elements, width, scratch=weights * width + scales)
        del unpacked
        return self.cast(result, x.width)

    def _int8(self, x: Tensor, weights: int, elements: int) -> Tensor:
        """It keeps its input as an attribute, which neither checkpointing nor backward frees."""
        rounded = self.tape.temporary(x.elements)
        self.tape.temporary(x.elements * (2 * HALF + 1))  # an fp16 copy, its magnitudes, and the outliers
        sums = self.tape.temporary(elements * (FULL + HALF))  # in int32, and scaled to fp16
        result = self.tape.op([x], elements, x.width, scratch=weights * x.width)
        del rounded, sums
        if x.slot:
            self.pinned.append(x.storage)
        return result

    def grouped(self, x: Tensor, experts: int, inputs: int, outputs: int, name: str) -> Tensor:
        """Autocast does not reach grouped products."""
        weight = self.weight(experts * inputs * outputs)
        if name in self.numerics.adapted:  # PEFT adds the adapters' product to the whole stack
            rank = self.numerics.lora_rank * (2 if name.endswith("gate_up") else 1)
            adapters = self.cast(
                self.weight(experts * rank * (inputs + outputs), is_adapter=True), weight.width
            )
            weight = self.tape.op([adapters], weight.elements, weight.width, saves=[adapters])
        return self.tape.op(
            [x, weight], x.elements // inputs * outputs, weight.width, saves=_partners(x, weight)
        )

    def dropout(self, x: Tensor, probability: float) -> Tensor:
        if not probability:
            return x
        return self.tape.op([x], x.elements, x.width, saves=[self.tape.new(x.elements, 1)])

    def layer_norm(self, x: Tensor, size: int) -> Tensor:
        x, statistics = self.raised(x), self.tape.new(2 * x.elements // size, FULL)
        return self.tape.op([x, self.weight(2 * size)], x.elements, x.width, saves=[x, statistics])

    def inverse_root(self, x: Tensor, size: int) -> Tensor:
        return self.tape.op([self.function(x, scratch_copies=2)], x.elements // size, FULL, saves_output=True)

    def rms_norm(self, x: Tensor, size: int, scales_in_fp32: bool = False) -> Tensor:
        """As transformers writes it out, in several operations on an fp32 copy."""
        full = self.cast(x, FULL)
        scale = self.inverse_root(full, size)
        normal = self.multiply(full, scale)
        del full
        if scales_in_fp32:
            return self.cast(self.multiply(normal, self.weight(size)), x.width)
        return self.multiply(self.cast(normal, x.width), self.weight(size))

    def activation(self, x: Tensor, name: str) -> Tensor:
        if name == "relu":
            return self.tanh(x)
        if name == "relu2":
            return self.function(self.raised(self.tanh(x)), scratch_copies=2)
        if name not in ("gelu_new", "gelu_fast"):
            return self.function(x)
        half = self.copy(x)
        inner = self.copy(self.add(x, self.copy(self.function(self.raised(x), scratch_copies=2))))
        return self.multiply(half, self.add(self.tanh(inner)))


def _partners(a: Tensor, b: Tensor) -> list[Tensor]:
    """In a product, each factor is saved only if the other needs a gradient."""
    return [factor for factor, other in ((a, b), (b, a)) if other.slot]

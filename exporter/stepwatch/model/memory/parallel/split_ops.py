"""What the collectives of a split model allocate."""

from collections.abc import Callable

from stepwatch.model.job import JobSpec
from stepwatch.model.memory.ops import Numerics, Ops
from stepwatch.model.memory.tape import FULL, Tape, Tensor


class SplitOps(Ops):
    def __init__(self, tape: Tape, numerics: Numerics, spec: JobSpec) -> None:
        super().__init__(tape, numerics)
        self.tensor, self.context = spec.tensor_parallel, spec.context_parallel
        self.expert = spec.expert_parallel
        self.by_sequence = spec.sequence_parallel and self.tensor > 1
        # The schedule holds a stage's output until that micro-batch's backward has ended.
        self.holds_logits = spec.pipeline_parallel > 1
        self.held: list[Tensor] = []

    def gathered(self, x: Tensor) -> Tensor:
        return self.copy(x, self.tensor) if self.by_sequence else x

    def scattered(self, x: Tensor) -> Tensor:
        if self.by_sequence:
            return self.tape.op([x], x.elements // self.tensor, x.width)
        return self.add(x) if self.tensor > 1 else x

    def joined_logits(self, logits: Tensor) -> Tensor:
        if self.tensor > 1 and not self.by_sequence:  # gathered by rank, then joined along the vocabulary
            logits = self.add(self.copy(logits, self.tensor))
        if self.holds_logits:
            self.held.append(logits)
        return logits

    def cross_entropy(self, scores: Tensor) -> Tensor:
        if not self.by_sequence:
            return super().cross_entropy(scores)
        # Loss parallelism writes the softmax out: the shifted scores, and in backward two more terms.
        shifted = self.tape.new(scores.elements, scores.width)
        log_odds = self.tape.op([scores], scores.elements, scores.width, passes_gradient=True)
        del shifted
        return self.tape.op([log_odds], 1, FULL, saves=[log_odds], scratch=2 * scores.size)

    def attended(self, q: Tensor, k: Tensor, v: Tensor, kernel: Callable[..., Tensor]) -> Tensor:
        if self.context == 1:
            return kernel(q, k, v)
        # Keys and values are gathered from every rank, and the parts of the output are merged in fp32.
        pair = k.elements + v.elements
        ring = (self.context + 2) * pair * k.width
        backward = ring + (q.elements + 3 * pair) * FULL + q.size + pair * k.width
        output = kernel(q, k, v)
        self.tape.new(ring + 4 * output.elements * FULL + output.size, 1)
        # The output lies by head, so the layer copies it.
        return self.tape.op([output], output.elements, output.width, scratch=backward, passes_gradient=True)

    def sent_to_experts(self, copies: Tensor) -> Tensor:
        """Tensor-parallel ranks each send a share. What arrives is sorted by the experts of this rank."""
        if self.expert == 1:
            return copies
        return self.copy(self.tape.op([copies], copies.elements // self.tensor, copies.width))

    def returned_by_experts(self, outputs: Tensor) -> Tensor:
        """They are put back in the order of their arrival, where that copy is saved, and exchanged."""
        if self.expert == 1:
            return super().returned_by_experts(outputs)
        return self.copy(self.function(self.copy(outputs)))

    def grouped(self, x: Tensor, experts: int, inputs: int, outputs: int, name: str) -> Tensor:
        return super().grouped(x, experts // self.expert, inputs, outputs, name)

"""How Megatron divides a model between ranks."""

import itertools
from dataclasses import dataclass

from stepwatch.model.architecture import Architecture, Layer
from stepwatch.model.job import JobSpec
from stepwatch.model.mesh import layers_a_stage

VOCABULARY_MULTIPLE = 128  # --make-vocab-size-divisible-by, on each tensor-parallel rank


@dataclass(frozen=True)
class Split:
    spec: JobSpec
    model: Architecture

    @property
    def width(self) -> int:
        """Bytes of a weight or an activation."""
        return 4 if self.spec.precision == "fp32" else 2

    @property
    def vocabulary(self) -> int:
        """One rank's rows of the padded embedding."""
        rows = VOCABULARY_MULTIPLE * self.spec.tensor_parallel
        return -(-self.model.vocab_size // rows) * VOCABULARY_MULTIPLE

    @property
    def stage_ranks(self) -> int:
        return max(1, self.spec.world_size // self.spec.pipeline_parallel)

    @property
    def expert_tensor(self) -> int:
        """Each expert is split as other layers are. With too few ranks for that, it has to stay whole."""
        tensor = self.spec.tensor_parallel
        return 1 if self.stage_ranks % (tensor * self.spec.expert_parallel) else tensor

    @property
    def replicas(self) -> int:
        """Data- and context-parallel ranks hold the same weights, and share their optimizer state."""
        return max(1, self.stage_ranks // self.spec.tensor_parallel)

    @property
    def expert_replicas(self) -> int:
        return max(1, self.stage_ranks // (self.expert_tensor * self.spec.expert_parallel))

    @property
    def exchanges_heads(self) -> bool:
        """Context ranks trade tokens for heads (a2a), or else pass keys round a ring (p2p)."""
        return self.spec.context_parallel > 1 and self.spec.cp_comm_type == "a2a"

    def stages(self) -> list[tuple[Layer, ...]]:
        layers = iter(self.model.layers)
        counts = layers_a_stage(len(self.model.layers), self.spec.pipeline_parallel)
        return [tuple(itertools.islice(layers, count)) for count in counts]

"""Model state on one GPU: weights, gradients and optimizer state. Never the peak of a step."""

import operator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from stepwatch.model.choices import FRAMEWORK, HYBRID_SHARDINGS, OFFLOAD, OPTIMIZER, PRECISION, SHARDING

ZERO_STAGES = {
    "no_shard": 0,
    "shard_optimizer": 1,
    "shard_grad_op": 2,
    "hybrid_shard_grad_op": 2,
    "full_shard": 3,
    "hybrid_shard": 3,
}
# Tensors of each trained weight's shape that the optimizer keeps between steps.
OPTIMIZER_MOMENTS = {
    **dict.fromkeys(("adamw", "adamw_fused", "adam", "adamw_8bit", "lamb"), 2),
    **dict.fromkeys(("sgd_momentum", "lion", "adagrad", "rmsprop", "muon", "adafactor"), 1),
    "sgd": 0,
}
FLATTENING = ("fsdp1", "deepspeed")  # they give an optimizer flat pieces, which have no rows or columns


def flat_state_bytes(optimizer: str, width: int) -> int:
    """The optimizer's state for one number of a flat tensor, which has `width` bytes."""
    return OPTIMIZER_MOMENTS[optimizer] * {"adamw_8bit": 1, "adafactor": 4}.get(optimizer, width)


@dataclass(frozen=True)
class FsdpConfig:
    """How model state is laid out. Any usual spelling is accepted and stored under its canonical name.

    `world_size` counts every rank, tensor- and pipeline-parallel ones too. With no `framework`, mixed
    precision is counted as in the ZeRO paper: 16-bit weights and gradients, and an fp32 master copy.
    """

    world_size: int = 1
    sharding: str = "full_shard"
    precision: str = "fp32"
    offload: str = "none"
    shard_size: int | None = None
    optimizer: str = "adamw"
    framework: str | None = None
    tensor_parallel: int = 1
    pipeline_parallel: int = 1

    def __post_init__(self) -> None:
        choices = {"sharding": SHARDING, "precision": PRECISION, "offload": OFFLOAD, "optimizer": OPTIMIZER}
        if self.framework is not None:
            choices["framework"] = FRAMEWORK
        for name, choice in choices.items():
            try:
                object.__setattr__(self, name, choice(getattr(self, name)))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        for name in ("world_size", "shard_size", "tensor_parallel", "pipeline_parallel"):
            size = getattr(self, name)
            if size is not None and operator.index(size) < 1:
                raise ValueError(f"{name} must be 1 or more, not {size}")
        if self.world_size % self.model_parallel:
            raise ValueError(f"tensor_parallel x pipeline_parallel must divide world_size {self.world_size}")
        if self.sharding in HYBRID_SHARDINGS and (
            not self.shard_size or self.data_parallel % self.shard_size
        ):
            raise ValueError(f"{self.sharding} needs a shard_size that divides {self.data_parallel} ranks")

    @property
    def model_parallel(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def data_parallel(self) -> int:
        return self.world_size // self.model_parallel

    @property
    def shards(self) -> int:
        """Into how many pieces a sharded tensor is cut."""
        return (
            self.shard_size if self.shard_size and self.sharding in HYBRID_SHARDINGS else self.data_parallel
        )


class ModelState(NamedTuple):
    """Bytes on one GPU. An fp32 master copy of the weights is optimizer state."""

    weights: int
    gradients: int
    optimizer: int


def _element_bytes(config: FsdpConfig) -> tuple[int, int]:
    """Of a weight, and of all the optimizer's state for it."""
    if config.precision == "fp32":
        weight, master, moment = 4, 0, 4
    elif config.framework in ("deepspeed", "megatron"):  # their 16-bit engines keep a master copy
        weight, master, moment = 2, 4, 4
    elif config.precision.endswith("-true"):
        weight, master, moment = 2, 0, 2
    elif config.framework is None or ZERO_STAGES[config.sharding] == 2:  # whole weights stay in 16 bits
        weight, master, moment = 2, 4, 4
    else:  # autocast and FSDP store fp32 and cast at use
        weight, master, moment = 4, 0, 4
    if config.optimizer == "adafactor" and config.framework not in FLATTENING:
        return weight, master  # a number for each row and column, which a count does not tell
    return weight, master + flat_state_bytes(config.optimizer, moment)


def unsharded(config: FsdpConfig) -> FsdpConfig:
    return replace(config, sharding="no_shard", offload="none", tensor_parallel=1, pipeline_parallel=1)


def share_held(config: FsdpConfig) -> tuple[Fraction, Fraction, Fraction]:
    """Of all the weights, the gradients and the optimizer's state, on one GPU."""
    stage = ZERO_STAGES[config.sharding]
    weights_leave = config.offload in ("parameters", "all") and stage in (0, 3)
    optimizer_leaves = config.offload in ("optimizer", "all")
    # ZeRO-Offload sends each gradient shard to the host, where the optimizer runs.
    gradients_leave = config.offload == "all" or (
        optimizer_leaves and config.framework == "deepspeed" and stage >= 2
    )

    def held(sharded_from_stage: int, leaves: bool) -> Fraction:
        shards = config.shards if stage >= sharded_from_stage else 1
        return Fraction(0 if leaves else 1, shards * config.model_parallel)

    return held(3, weights_leave), held(2, gradients_leave), held(1, optimizer_leaves)


def _bytes_a_parameter(config: FsdpConfig) -> tuple[Fraction, Fraction, Fraction]:
    weight, optimizer = _element_bytes(config)
    gradient = 4 if config.framework == "megatron" else weight
    weights, gradients, states = share_held(config)
    return weight * weights, gradient * gradients, optimizer * states


class FsdpMemoryAnalyzer:
    """Frozen weights, which are those beyond `trainable_parameters`, have no gradient or optimizer state."""

    @staticmethod
    def model_state(
        config: FsdpConfig, parameters: int, trainable_parameters: int | None = None
    ) -> ModelState:
        trained = parameters if trainable_parameters is None else trainable_parameters
        if not 0 <= trained <= parameters:
            raise ValueError(f"cannot train {trained} of {parameters} parameters")
        weight, gradient, optimizer = _bytes_a_parameter(config)
        return ModelState(
            int(weight * int(parameters)), int(gradient * int(trained)), int(optimizer * int(trained))
        )

    @staticmethod
    def peak_memory(config: FsdpConfig, parameters: int, trainable_parameters: int | None = None) -> int:
        return sum(FsdpMemoryAnalyzer.model_state(config, parameters, trainable_parameters))

    @staticmethod
    def memory_vs_ddp_ratio(config: FsdpConfig | int, trainable_share: float = 1.0) -> float:
        """Model state over that of the same job with all of it on every GPU. A number is a world size."""
        if not isinstance(config, FsdpConfig):
            config = FsdpConfig(world_size=max(1, config))

        def total(layout: FsdpConfig) -> Fraction:
            weight, gradient, optimizer = _bytes_a_parameter(layout)
            return weight + (gradient + optimizer) * Fraction(trainable_share)

        return float(total(config) / total(unsharded(config)))

"""A training job with every key resolved."""

from dataclasses import dataclass

from stepwatch.model.architecture import Architecture
from stepwatch.model.mesh import Mesh
from stepwatch.model.rehearsed import Rehearsed

# DeepSpeed's settings. Its file has these four with `stage3_` before them.
STAGE_3_KEYS = (
    "prefetch_bucket_size",
    "param_persistence_threshold",
    "max_live_parameters",
    "max_reuse_distance",
)
ZERO_KEYS = ("reduce_bucket_size", "allgather_bucket_size", *STAGE_3_KEYS, "sub_group_size", "overlap_comm")


@dataclass(frozen=True)
class OtherModels:
    """What a rank holds beside the main model, such as a teacher or an EMA copy."""

    parameters: int
    trainable_parameters: int
    state_bytes: int | None  # on one rank


@dataclass(frozen=True)
class JobSpec:
    """None is unknown. `given` holds the keys that were stated, or that follow from a stated one."""

    name: str
    architecture: Architecture | None = None
    parameters: int | None = None  # LoRA adapters included
    trainable_parameters: int | None = None
    other_models: OtherModels | None = None  # the two counts above leave them out
    rehearsed: Rehearsed | None = None
    framework: str = "single"
    sharding: str = "no_shard"
    world_size: int = 1  # every rank, tensor- and pipeline-parallel ones too
    shard_size: int | None = None  # for hybrid sharding only
    offload: str = "none"
    precision: str = "fp32"
    optimizer: str = "adamw"
    micro_batch_size: int | None = None
    sequence_length: int | None = None
    gradient_accumulation: int = 1
    activation_checkpointing: bool = False
    attention: str = "sdpa"
    loss: str = "standard"
    lora_rank: int = 0
    lora_dropout: float = 0.0
    lora_targets: tuple[str, ...] = ()  # none is every linear layer
    base_weights: str | None = None  # None holds frozen weights as `precision` holds trained ones
    upcast_unquantized: bool = False
    objective: str = "sft"
    pytorch_version: str | None = None  # None is the current one
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    context_parallel: int = 1
    expert_parallel: int = 1
    sequence_parallel: bool = False
    cp_comm_type: str | None = None  # for Megatron only
    flop_per_token: float | None = None
    peak_flops: float | None = None
    # DeepSpeed's settings, with its own defaults. Sizes are in elements.
    reduce_bucket_size: int = 500_000_000
    allgather_bucket_size: int = 500_000_000
    prefetch_bucket_size: int = 50_000_000
    param_persistence_threshold: int = 100_000
    max_live_parameters: int = 1_000_000_000
    max_reuse_distance: int = 1_000_000_000
    sub_group_size: int = 1_000_000_000
    overlap_comm: bool | None = None  # None leaves it to DeepSpeed: on at stage 3 only
    given: frozenset[str] = frozenset()
    stated: frozenset[str] = frozenset()  # `given`, less what was only inferred or is a launcher's default
    warnings: tuple[str, ...] = ()
    blocker: str | None = None  # why these keys may not describe the job, which forbids any verdict

    def has_pytorch(self, first: tuple[int, int]) -> bool:
        """Whether it runs on that version or a later one."""
        return not self.pytorch_version or tuple(map(int, self.pytorch_version.split("."))) >= first

    def of_all_models(self, key: str) -> int | None:
        """`parameters` or `trainable_parameters`, with those of the other models."""
        count: int | None = getattr(self, key)
        return None if count is None else count + getattr(self.other_models, key, 0)

    @property
    def missing_batch_keys(self) -> list[str]:
        return [key for key in ("micro_batch_size", "sequence_length") if getattr(self, key) is None]

    @property
    def mesh(self) -> Mesh:
        tensor, pipeline, context = self.tensor_parallel, self.pipeline_parallel, self.context_parallel
        data = max(1, self.world_size // (tensor * pipeline * context))
        return Mesh(data, tensor, pipeline, context, self.expert_parallel)

    @property
    def data_parallel(self) -> int:
        return self.mesh.data

    @property
    def model_parallel(self) -> int:
        """The ranks that hold one copy of the model between them, and so work on the same tokens."""
        return self.mesh.ranks_a_token

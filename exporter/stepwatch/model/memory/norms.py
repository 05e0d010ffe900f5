"""Each family's norm, as transformers writes it out."""

from stepwatch.model.architecture import Family
from stepwatch.model.memory.ops import Ops
from stepwatch.model.memory.tape import FULL, Tensor


def norm_of(ops: Ops, x: Tensor, size: int, family: Family) -> Tensor:
    if family.norm == "rms":
        return ops.rms_norm(x, size, family.norm_scales_in_fp32)
    if family.norm == "layer":
        return ops.layer_norm(x, size)
    full = ops.cast(x, FULL)
    if family.norm == "bare":
        return ops.cast(ops.layer_norm(full, size), x.width)
    # The mean is taken off twice: for the variance, and for the output.
    scale = ops.inverse_root(ops.copy(full), size)
    normal = ops.multiply(ops.copy(full), scale)
    del full
    return ops.cast(ops.multiply(normal, ops.weight(size)), x.width)


def bare_rms_norm(ops: Ops, x: Tensor, size: int) -> Tensor:
    full = ops.cast(x, FULL)
    return ops.cast(ops.multiply(full, ops.inverse_root(full, size)), x.width)

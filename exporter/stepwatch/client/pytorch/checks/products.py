"""Whether the model's products can use tensor cores."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

MOST_NODES = 256
OF_THE_WEIGHTS = 0.03  # a convolution does far more work for each weight than a linear layer


def has_half_activations(loss: Any) -> bool:
    """A model may enter autocast inside its own call, which only the graph behind its loss shows."""
    left = deque([loss.grad_fn])
    seen: set[object] = set()
    while left and len(seen) < MOST_NODES:
        if (node := left.popleft()) is not None and node not in seen:
            seen.add(node)
            if any(each.dtype in (torch.float16, torch.bfloat16) for each in _outputs_of(node)):
                return True
            left += [following for following, _ in node.next_functions]
    return False


def _outputs_of(node: Any) -> Any:
    return getattr(node, "_input_metadata", ())  # older versions do not tell


def convolves(weights: list[Any]) -> bool:
    kernels = sum(weight.numel() for weight in weights if weight.dim() > 3)
    return bool(kernels > OF_THE_WEIGHTS * sum(weight.numel() for weight in weights))


def may_use_tf32(convolves: bool) -> bool:
    """Convolutions do by default, and matrix products do not. The older flags raise once a newer is set."""
    if read := getattr(torch._C, "_get_fp32_precision_getter", None):
        return bool(read("cuda", "conv" if convolves else "matmul") == "tf32")
    return bool(torch.backends.cudnn.allow_tf32 if convolves else torch.backends.cuda.matmul.allow_tf32)

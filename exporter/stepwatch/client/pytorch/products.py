"""The FLOP of each operator that multiplies matrices: products, convolutions, attention and recurrent layers.

A multiply and an add are two. As in `model/flop.py`, a mask saves nothing, and attention's backward pass is
twice its forward, as the scores that a fused kernel computes again are recomputation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

Formula = Callable[[Sequence[Any], Any], float]  # of the positional arguments and the result
_has_forward_gradients: Callable[[], bool] = getattr(torch._C, "_is_fwd_grad_enabled", lambda: True)


def is_inside_function() -> bool:
    """In the `forward` of an `autograd.Function`, which switches both kinds of gradient off."""
    return not _has_forward_gradients()


def is_recomputing() -> bool:
    """A backward pass runs without gradients, unless it makes a graph. A forward pass inside it has them."""
    return torch._C._current_graph_task_id() != -1 and (torch.is_grad_enabled() or is_inside_function())


def _product(first: int, args: Sequence[Any], _: Any) -> float:
    left, right = args[first], args[first + 1]
    if left.layout is not torch.strided or right.layout is not torch.strided:
        return 0  # a GPU's peak is that of dense products
    return float(2 * left.numel() * (right.shape[-1] if right.dim() > 1 else 1))


def _grouped_product(args: Sequence[Any], _: Any) -> float:
    """The groups divide whichever operand has two dimensions."""
    left, right = args[:2]
    groups = left.shape[0] if left.dim() == 3 and right.dim() == 2 else 1
    return float(2 * left.numel() * right.shape[-1] / groups)


def _convolved(inputs: Any, weight: Any, outputs: Any, is_transposed: bool) -> float:
    return float(2 * (inputs if is_transposed else outputs).numel() * weight.shape[1:].numel())


def _convolution(args: Sequence[Any], result: Any) -> float:
    return _convolved(args[0], args[1], result, args[6])


def _convolution_backward(args: Sequence[Any], _: Any) -> float:
    return _convolved(args[1], args[2], args[0], args[7]) * sum(map(bool, args[10][:2]))


def _attention(args: Sequence[Any], _: Any, length: int = -2) -> float:
    query, key, value = args[:3]
    if query.dim() != 4:
        raise NotImplementedError("the lengths of packed sequences are on the device")
    return float(2 * query.shape[:-1].numel() * key.shape[length] * (query.shape[-1] + value.shape[-1]))


def _attention_backward(args: Sequence[Any], _: Any, length: int = -2) -> float:
    return 2 * _attention(args[1:], None, length)


def _recurrent(inputs: Any, weights: Sequence[Any]) -> float:
    """Every position meets every matrix once."""
    return float(2 * inputs.shape[:-1].numel() * sum(each.numel() for each in weights if each.dim() == 2))


def _recurrent_backward(inputs: Any, layers: list[Sequence[Any]], state: Any, directions: int) -> float:
    """Without the gradients that nobody wants: the input's, the first state's, a frozen weight's."""
    weights = [each for layer in layers for each in layer]
    flop = _recurrent(inputs, weights) + _recurrent(inputs, [each for each in weights if each.requires_grad])
    if not inputs.requires_grad:
        flop -= _recurrent(inputs, [layer[0] for layer in layers[:directions]])
    if not state.requires_grad:
        flop -= 2 * state.shape[-2] * sum(layer[1].numel() for layer in layers)
    return flop


def _cudnn_recurrent_backward(args: Sequence[Any], _: Any) -> float:
    weights, each = args[1:3]
    layers = [weights[start : start + each] for start in range(0, len(weights), each)]
    return _recurrent_backward(args[0], layers, args[4], 1 + args[17])


_FUSED_ATTENTION = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu")
]
_INNER_ATTENTION = ["_flash_attention", "_efficient_attention"]  # with the length before the heads
FORMULAS: dict[str, Formula] = {  # by the operator's name in `aten`
    **dict.fromkeys(("mm", "bmm", "mv", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), partial(_product, 0)),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addmv"), partial(_product, 1)),
    **dict.fromkeys(("_grouped_mm", "_scaled_grouped_mm"), _grouped_product),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(_FUSED_ATTENTION, _attention),
    **{f"{name}_backward": _attention_backward for name in _FUSED_ATTENTION},
    **{f"{name}_forward": partial(_attention, length=1) for name in _INNER_ATTENTION},
    **{f"{name}_backward": partial(_attention_backward, length=1) for name in _INNER_ATTENTION},
    "_cudnn_rnn": lambda args, _: _recurrent(args[0], args[1]),
    "_cudnn_rnn_backward": _cudnn_recurrent_backward,
    "mkldnn_rnn_layer": lambda args, _: _recurrent(args[0], args[1:3]),
    "mkldnn_rnn_layer_backward": lambda args, _: _recurrent_backward(args[0], [args[1:3]], args[5], 1),
}

"""The work that a PyTorch operator gives a GPU, from its name and its arguments' shapes and types."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from stepwatch.model.speed.kernels import Work

ALIGNMENT_BYTES = 16  # of each row, for the tensor cores' fast kernels
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "_addmm_activation", "_scaled_mm", "_int_mm", "addbmm"}
_PRECISIONS = {1: "fp8", 2: "16", 4: "fp32", 8: "fp64"}
# These touch only the rows that they are asked for.
_READ_SOME = re.compile(r"index$|index_select|gather|take|nll_loss.*forward|_embedding_bag$")
_WRITE_SOME = re.compile(r"_?index_(put|add|copy|fill|reduce).*_$|scatter.*_$|put_")
_WRITE_ALL = re.compile(r"(_foreach_)?(copy|fill|zero|uniform|normal|bernoulli|random)_$")
_NO_MODEL = re.compile(
    r"_?linalg_(?!vector_norm)|_fft_|_cudnn_rnn|.*ctc_loss|_[cp]dist|_?sparse|.*grouped_mm|.*matmul|gemv|.*solve|_scaled_mm_"
)
_SEVERAL_PASSES = re.compile(r"sort|topk|cum|.*_backward_data|embedding_dense_backward|multinomial|.*median")


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int  # of an element, in bytes
    place: str = "gpu"  # or "pinned" or "pageable"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """A broadcast dimension is read once."""
        return self.width * math.prod(n for n, stride in zip(self.shape, self.strides) if stride or not n)  # noqa: B905

    @property
    def layout(self) -> list[tuple[int, int]]:
        return [each for each in zip(self.shape, self.strides) if each[0] > 1]  # noqa: B905


class Operator(NamedTuple):
    name: str
    arguments: Mapping[str, Any]  # by their names in its schema, without the `out` ones
    outputs: tuple[Tensor, ...]
    is_pointwise: bool = False
    allows_tf32: bool = False
    prefers_cudnn: bool = False  # for attention, on a real card


def work_of(operator: Operator) -> list[Work]:
    name, inputs, outputs = operator.name, _tensors(operator.arguments.values()), operator.outputs
    if name == "copy_" and (host := {each.place for each in inputs} - {"gpu"}):
        return [Work(f"{host.pop()}_copy", inputs[0].bytes)]
    inputs = [each for each in inputs if each.place == "gpu"]
    if _WRITE_ALL.match(name):
        inputs = inputs[len(outputs) :]
    moved = _bytes(inputs) + _bytes(outputs)
    if name in _PRODUCTS:
        return [_product(operator, inputs, moved)]
    if "convolution" in name or name.startswith(("conv_", "_conv_")):
        return _convolution(operator)
    if "attention" in name and "query" in operator.arguments:
        return [_attention(operator, moved)]
    if _NO_MODEL.match(name):
        return [Work("unknown", moved)]
    if _READ_SOME.match(name):
        moved = _bytes(inputs[1:]) + 2 * _bytes(outputs)
    elif _WRITE_SOME.match(name):
        moved = 3 * _bytes(inputs[1:])
    elements = max(
        (each.elements for each in (outputs if _READ_SOME.match(name) else (*inputs, *outputs))), default=0
    )
    return [Work(_kind_of(operator, inputs), moved, (elements,))]


def _kind_of(operator: Operator, inputs: list[Tensor]) -> str:
    name = operator.name
    if "softmax" in name:
        row = inputs[0].shape[-1] if inputs[0].shape else 1
        return (
            "softmax" if row <= 1024 or row * inputs[0].width % ALIGNMENT_BYTES == 0 else "unaligned_softmax"
        )
    if re.search("(layer|rms|batch|group)_norm", name):
        return "norm_backward" if "backward" in name else "norm"
    if _SEVERAL_PASSES.match(name):
        return "norm_backward"
    if name == "cat" or _READ_SOME.match(name):
        return "strided"
    if (operator.is_pointwise or name == "copy_") and operator.outputs:
        # Only operands that lie alike, with no gaps, are read several elements at a time.
        output = operator.outputs[0]
        is_dense = 1 + sum((n - 1) * stride for n, stride in output.layout) == output.elements
        are_alike = all(each.layout == output.layout for each in inputs)
        has_one_type = name == "copy_" or len({each.width for each in inputs} - {1}) <= 1
        return "stream" if is_dense and are_alike and has_one_type else "strided"
    return "stream"


def _product(operator: Operator, inputs: list[Tensor], moved: float) -> Work:
    left, right = inputs[1:3] if "add" in operator.name else inputs[:2]
    sizes = math.prod(left.shape[:-2]), left.shape[-2], right.shape[-1], left.shape[-1]
    precision = _precision(operator, left)
    rows = (max(each.strides[-2:]) * each.width for each in (left, right, *operator.outputs[:1]))
    is_aligned = precision.startswith("fp") or all(row % ALIGNMENT_BYTES == 0 for row in rows)
    return Work("product" if is_aligned else "unaligned_product", moved, sizes, precision)


def _convolution(operator: Operator) -> list[Work]:
    """As products of the image's patches with the weights."""
    given = operator.arguments
    image, weight = given.get("input") or given["self"], given["weight"]
    result = given.get("grad_output") or operator.outputs[0]
    groups, precision = given.get("groups") or image.shape[1] // weight.shape[1], _precision(operator, image)
    is_transposed = given.get("transposed") or "transpose" in operator.name
    places = (image if is_transposed else result).elements // weight.shape[0]
    filters, patch, moved = (
        weight.shape[0] // groups,
        math.prod(weight.shape[1:]),
        _bytes((image, weight, result)),
    )
    passes = [(places, filters, patch)]
    if "grad_output" in given:
        both = (places, patch, filters), (filters, patch, places)
        passes = [sizes for sizes, is_wanted in zip(both, given["output_mask"]) if is_wanted]  # noqa: B905
    if weight.shape[1] == 1:  # each channel by itself, which no tensor core helps
        return [Work("depthwise", moved, (places * weight.elements / 4,))] * len(passes)
    work = [Work("convolution", moved, (groups, *sizes), precision) for sizes in passes]
    if precision != "fp32" and image.strides[1] != 1:  # tensor cores need the channels last
        work += [Work("stream", 2 * moved)] * len(passes)
    return work


def _attention(operator: Operator, moved: float) -> Work:
    given, name = operator.arguments, operator.name
    query, key, value = (given[each].shape for each in ("query", "key", "value"))
    length_at = -2 if "scaled_dot" in name or "cudnn" in name else -3
    queries, keys = query[length_at], key[length_at]
    heads = math.prod(query[:-1]) / queries
    if given.get("cum_seq_q") or given.get("cu_seqlens_q"):  # documents end to end
        keys = min(keys, given.get("max_k") or given.get("max_seqlen_k") or keys)
    seen = min(keys, given["window_size_left"] + 1) if (given.get("window_size_left") or -1) > 0 else keys
    if given.get("is_causal") or given.get("custom_mask_type"):
        seen -= seen * min(seen, queries) / 2 / keys
    precision = _PRECISIONS[given["query"].width]
    is_cudnn = "cudnn" in name or (operator.prefers_cudnn and precision == "16")
    kernel = "cudnn" if is_cudnn else "flash" if "flash" in name else "efficient"
    sizes = heads, queries, seen, (query[-1] + value[-1]) / 2
    return Work(f"{kernel}_attention" + "_backward" * ("backward" in name), moved, sizes, precision)


def _precision(operator: Operator, tensor: Tensor) -> str:
    return "tf32" if tensor.width == 4 and operator.allows_tf32 else _PRECISIONS.get(tensor.width, "fp64")


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, tuple):
            found += _tensors(value)
    return found


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(each.bytes for each in tensors)

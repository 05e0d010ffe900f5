"""Reads other people's timings of kernels and collectives. docs/accuracy.md says what the folder holds."""

import csv
import gzip
import json
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepwatch.model.hardware import find_gpu
from stepwatch.model.speed.kernels import Work
from stepwatch.model.speed.network import Transfer
from stepwatch.model.speed.operators import Operator, Tensor, work_of

CARDS = {
    "a100": "A100 80GB",
    "b200": "B200",
    "gb200": "GB200",
    "h100": "H100 80GB",
    "h200": "H200",
    "l40s": "L40S",
    "rtx": "RTX PRO 6000 Server",
}
GIGABITS = {"A100 80GB": 200, "H100 80GB": 400}  # for each GPU of the clusters that were timed
_WIDTHS = {"double": 8, "long int": 8, "float": 4, "int": 4, "c10::BFloat16": 2, "c10::Half": 2, "bool": 1}
_POINTWISE = {"add", "add_", "mul", "mul_", "div", "gelu", "sub", "relu"}


class Timing(NamedTuple):
    source: str
    card: str
    work: Work | Transfer
    seconds: float
    is_of_a_job: bool = False  # from a trace, which has too few shapes to hold any out

    @property
    def is_held_out(self) -> bool:
        """By its shape, so that no collection lets the fit see it."""
        return zlib.crc32(repr(self.work).encode()) % 2 == 1


def read(folder: Path) -> list[Timing]:
    readers = (_products, _attention, _cudnn, _fp32, _collectives, _between_nodes, _traces)
    return [timing for reader in readers for timing in reader(folder) if timing.seconds > 0]


def _rows(folder: Path, pattern: str) -> Iterator[tuple[str, str | None, dict[str, str]]]:
    for path in sorted(folder.glob(pattern)):
        card = next((CARDS[word] for word in re.split("[-_.]", path.name) if word in CARDS), None)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            yield from ((path.name, card, row) for row in csv.DictReader(file))


def _numbers(row: dict[str, str], *keys: str) -> list[int]:
    return [int(row[key]) for key in keys]


def _products(folder: Path) -> Iterator[Timing]:
    for _, card, row in _rows(folder, "kernels/*-gemm-*"):
        (m, n, k), is_fp8 = _numbers(row, "m", "n", "k"), row["gemm_dtype"] == "fp8"
        work = Work(
            "product", (2 - is_fp8) * (m + n) * k + 2 * m * n, (1, m, n, k), "fp8" if is_fp8 else "16"
        )
        # The fp8 rows include the quantizing of the input, which hides a narrow product.
        if not is_fp8 or min(m, n, k) >= 2048:
            yield Timing(f"products in {work.precision}", card, work, float(row["latency"]) / 1e3)


def _attention(folder: Path) -> Iterator[Timing]:
    """FlashAttention 3 and 4 stand for cuDNN's kernels, which are about as fast."""
    longest = defaultdict(float)  # a shape comes several times, and the quicker ones have a sliding window
    for _, card, row in _rows(folder, "kernels/*-context_attention-*"):
        keys = "batch_size", "isl", "num_heads", "num_key_value_heads", "head_dim"
        batch, length, heads, shared, size = _numbers(row, *keys)
        kind = "cudnn_attention" if card[0] in "HB" else "flash_attention"
        work = Work(
            kind,
            4 * batch * length * size * (heads + shared),
            (batch * heads, length, length / 2, size),
            "16",
        )
        if size <= 128:
            longest[card, work] = max(longest[card, work], float(row["latency"]) / 1e3)
    yield from (Timing("attention", card, work, seconds) for (card, work), seconds in longest.items())


def _cudnn(folder: Path) -> Iterator[Timing]:
    for _, card, row in _rows(folder, "kernels/cudnn-sdpa-*"):
        if row["success"] == "True" and row["data_type"] == "bfloat16" and not row["sliding_window_size"]:
            keys = "batch_size", "q_seqlen", "num_q_heads", "head_dim_qk", "head_dim_vo"
            batch, length, heads, *sizes = _numbers(row, *keys)
            shape = (
                batch * heads,
                length,
                length / (1 if row["attn_mask"] == "no_mask" else 2),
                sum(sizes) / 2,
            )
            for kind, key in (
                ("cudnn_attention", "fwd_time_ms"),
                ("cudnn_attention_backward", "bwd_time_ms"),
            ):
                if card != "GB200" and row["deterministic_bwd"] == "False":
                    work = Work(kind, 4 * batch * heads * length * sum(sizes), shape, "16")
                    yield Timing("cuDNN's attention", card, work, float(row[key]) / 1e3)
    for _, card, row in _rows(folder, "kernels/cudnn-norms-h200*"):
        if row["success"] == "True" and row["backend"] == "pytorch" and int(row["C"]) >= 1024:
            elements = math.prod(_numbers(row, "N", "C"))
            for kind, passes, key in (("norm", 2, "fwd_time_ms"), ("norm_backward", 3, "bwd_time_ms")):
                yield Timing(
                    "norms", card, Work(kind, 2 * passes * elements, (elements,)), float(row[key]) / 1e3
                )


def _fp32(folder: Path) -> Iterator[Timing]:
    kinds = {"relu": ("stream", 2), "add": ("stream", 3), "ln": ("norm", 2), "softmax": ("softmax", 2)}
    for _, _, row in _rows(folder, "kernels/neusight-*"):
        gpu, seconds = find_gpu(row["Device"]), float(row["Latency"]) / 1e3
        if gpu is None or gpu.name.startswith(("L4", "T4")):  # at 70 W, they never reach their clocks
            continue
        if row["OPName"] == "linear":
            batch, m, n, k = _numbers(row, "B", "M", "N", "K")
            work = Work("product", 4 * ((batch * m + n) * k + batch * m * n), (1, batch * m, n, k), "fp32")
            yield Timing("products in fp32", gpu.name, work, seconds)
        elif (
            row["OPName"] in kinds and "80GB PCIe" not in row["Device"]
        ):  # its memory is slower than the SXM's
            (kind, passes), elements = kinds[row["OPName"]], math.prod(_numbers(row, "B", "H"))
            yield Timing(
                "memory-bound in fp32", gpu.name, Work(kind, 4 * passes * elements, (elements,)), seconds
            )


def _collectives(folder: Path) -> Iterator[Timing]:
    for _, card, row in _rows(folder, "collectives/*.csv.gz"):
        ranks, size = int(row["num_gpus"]), 2 * int(row["message_size"])
        # That L40S node has no path between its pairs of cards but through the host, at 1 GB/s.
        if row["nccl_dtype"] == "half" and size >= 2**20 and (card != "L40S" or ranks == 2):
            transfer = Transfer(row["op_name"].replace("alltoall", "all_to_all"), size, ranks, 1)
            yield Timing("collectives in a node", card, transfer, float(row["latency"]) / 1e3)


def _between_nodes(folder: Path) -> Iterator[Timing]:
    for path in sorted(folder.glob("collectives/*.log")):
        if shape := re.search(r"N(\d+)_G(\d+)", path.name):
            nodes, ranks = int(shape[1]), int(shape[1]) * int(shape[2])
        else:
            ranks = int(path.stem.rpartition("-")[2])
            nodes = ranks // 8
        op = "all_reduce"
        for line in path.read_text().splitlines():
            if starting := re.search(r"starting: (\w+)_perf", line):
                op = starting[1].replace("alltoall", "all_to_all")
            row = re.search(r"(\d+) +\d+ +(?:float|double) +\w+ +(?:-1 +)?([\d.]+) ", line)
            if row and op != "sendrecv" and int(row[1]) >= 2**20:
                transfer = Transfer(op, int(row[1]), ranks, nodes)
                yield Timing("collectives between nodes", CARDS[path.name[:4]], transfer, float(row[2]) / 1e6)


def _traces(folder: Path) -> Iterator[Timing]:
    """Of operators whose shapes the profiler kept."""
    for path in sorted(folder.glob("traces/*h100*.json.gz")):
        with gzip.open(path) as file:
            events = json.load(file)["traceEvents"]
        spent = defaultdict(float)
        for event in events:
            if event.get("cat") in ("kernel", "gpu_memcpy") and "nccl" not in event["name"]:
                spent[event["args"].get("External id"), "HtoD (Pageable" in event["name"]] += (
                    event["dur"] / 1e6
                )
        operators = {e["args"].get("External id"): e for e in events if e.get("cat") == "cpu_op"}
        for (number, is_pageable), seconds in spent.items():
            if (event := operators.get(number)) and (work := _work_in(event, is_pageable)):
                kind = "products" if "product" in work.kind else "copies" if is_pageable else "memory-bound"
                yield Timing(f"{path.name.partition('-')[0]}'s {kind}", "H100 80GB", work, seconds, True)


def _work_in(event: dict, is_pageable: bool) -> Work | None:
    name, facts = event["name"].removeprefix("aten::"), event["args"]
    described = zip(*(facts.get(f"Input {key}", ()) for key in ("Dims", "Strides", "type")), strict=False)
    tensors = [
        Tensor(tuple(shape), tuple(strides), _WIDTHS.get(kind, 1))
        for shape, strides, kind in described
        if shape and (kind in _WIDTHS or "Float8" in kind)
    ]
    if not tensors:
        return None
    if name.startswith("triton_"):
        return Work("compiled", sum(each.bytes for each in tensors), (0,))
    if is_pageable:
        return Work("pageable_copy", tensors[0].bytes)
    output = max(tensors, key=lambda each: each.elements)  # a trace has no outputs
    if name.endswith("mm"):
        left, right = tensors[1:3] if "add" in name else tensors[:2]
        tensors, shape = tensors[: 2 + ("add" in name)], (*left.shape[:-1], right.shape[-1])
        output = Tensor(shape, tuple(math.prod(shape[at + 1 :]) for at in range(len(shape))), 2)
    elif name not in (*_POINTWISE, "copy_", "_softmax", "native_layer_norm"):
        return None
    return work_of(Operator(name, dict(enumerate(tensors)), (output,), name in _POINTWISE))[0]

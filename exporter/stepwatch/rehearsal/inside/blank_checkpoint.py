"""Safetensors files with a model's shapes, whose data is a hole that takes no room."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

SHARD_BYTES = 1 << 30  # a loader maps a file whole, and Linux refuses one mapping larger than its memory
_TYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}


def write_blank(tensors: dict[str, Any], parent: Path, shard_bytes: float = SHARD_BYTES) -> dict[str, Path]:
    """Each tensor's file, in a new folder."""
    shards: list[dict[str, Any]] = [{}]
    size = 0
    for name, tensor in tensors.items():
        if size and size + _bytes(tensor) > shard_bytes:
            shards.append({})
            size = 0
        shards[-1][name] = tensor
        size += _bytes(tensor)
    folder, files = Path(tempfile.mkdtemp(prefix="blank-", dir=parent)), {}
    for number, shard in enumerate(shards):
        _write_shard(shard, path := folder / f"{number:05}.safetensors")
        files.update(dict.fromkeys(shard, path))
    return files


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _write_shard(tensors: dict[str, Any], path: Path) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):  # to align them
        start, end = end, end + _bytes(tensor)
        dtype = _TYPES[str(tensor.dtype).removeprefix("torch.")]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)

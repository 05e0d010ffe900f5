"""Counting a checkpoint's parameters from its safetensors headers. No weight is read."""

import json
import math
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from stepwatch.model.choices import shown

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
MAX_SHARDS = 1024
MAX_HEADER_BYTES = 64 << 20  # of the index and all the headers together
MAX_DIMENSIONS, MAX_EXTENT = 8, 1 << 40

_FLOATS = ("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2")
_INDICES = ("I64", "BOOL")
_BUFFER = re.compile(r"(inv_freq|running_mean|running_var|_scale_inv|weight_scale|input_scale)$")
_LAYER = re.compile(r"model\.(?:language_model\.)?layers\.(\d{1,9})\.")
_PACKED = "its weights are quantized, and a packed tensor's shape is not its count"


class UncountedError(Exception):
    """Why the files give no count."""


def stored_parameters(folder: Path, config: Mapping[str, Any]) -> int | None:
    """As transformers would load them. None where there are no such files."""
    if not any(os.path.lexists(folder / name) for name in (SINGLE, INDEX)):
        return None
    packing = config.get("quantization_config")
    if packing and not (isinstance(packing, Mapping) and packing.get("quant_method") == "fp8"):
        raise UncountedError(_PACKED)
    text = config["text_config"] if isinstance(config.get("text_config"), Mapping) else config
    shapes = {}
    for name, dtype, shape in _Headers(folder).tensors():
        if dtype in _INDICES or _is_buffer(name, shape) or _predicts_further_tokens(name, text):
            continue
        if dtype not in _FLOATS:
            raise UncountedError(_PACKED)
        shapes[name] = shape
    is_tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings"))
    for head in [name for name in shapes if is_tied and name.endswith("lm_head.weight")][:1]:
        if sum(shape == shapes[head] for shape in shapes.values()) > 1:  # a copy of the embedding
            del shapes[head]
    if not (count := sum(map(math.prod, shapes.values()))):
        raise UncountedError("its files hold no weights")
    return count


def _is_buffer(name: str, shape: list[int]) -> bool:
    is_causal_mask = len(shape) == 4 and shape[:2] == [1, 1] and shape[2] == shape[3]
    return is_causal_mask or bool(_BUFFER.search(name[-20:]))


def _predicts_further_tokens(name: str, text: Mapping[str, Any]) -> bool:
    """Checkpoints keep these layers for serving, and transformers does not train them."""
    layer, count = _LAYER.match(name), text.get("num_hidden_layers")
    if (
        layer
        and isinstance(count, int)
        and (text.get("num_nextn_predict_layers") or text.get("num_mtp_layers"))
    ):
        return int(layer[1]) >= count
    return name.startswith(("mtp.", "model.mtp"))


class _Headers:
    def __init__(self, folder: Path) -> None:
        self._folder, self._bytes_left = folder, MAX_HEADER_BYTES

    def tensors(self) -> Iterator[tuple[str, object, list[int]]]:
        for file in [SINGLE] if os.path.lexists(self._folder / SINGLE) else self._shards():
            for name, entry in self._object(file).items():
                if name == "__metadata__":
                    continue
                shape = entry.get("shape") if isinstance(entry, dict) else None
                if not (
                    isinstance(shape, list)
                    and len(shape) <= MAX_DIMENSIONS
                    and all(type(extent) is int and 0 <= extent <= MAX_EXTENT for extent in shape)
                ):
                    raise UncountedError(f"{shown(file)} gives no shape for {shown(name)}")
                yield name, entry.get("dtype"), shape

    def _shards(self) -> list[str]:
        places = self._object(INDEX).get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
            raise UncountedError(f"{INDEX} has no weight_map")
        files = sorted(set(places.values()))
        if len(files) > MAX_SHARDS or any(Path(file).name != file for file in files):
            raise UncountedError(f"{INDEX} must name at most {MAX_SHARDS:,} files, all beside it")
        return files

    def _object(self, name: str) -> dict[str, Any]:
        try:
            # Not blocking, so that a named pipe cannot hang a reload.
            with open(
                self._folder / name, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
            ) as file:
                parsed = json.loads(self._text(file, name))
        except OSError as error:
            raise UncountedError(f"{shown(name)} cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise UncountedError(f"{shown(name)} is damaged, or is not the real file")
        return parsed

    def _text(self, file: BinaryIO, name: str) -> bytes:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return b""
        length = status.st_size if name == INDEX else int.from_bytes(file.read(8), "little")
        if length > status.st_size:
            return b""
        self._bytes_left -= length
        if self._bytes_left < 0:
            raise UncountedError(f"its headers are larger than the limit of {MAX_HEADER_BYTES >> 20} MiB")
        return file.read(length)

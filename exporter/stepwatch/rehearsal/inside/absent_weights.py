"""Stands in for pretrained weights that are not on disk.

The library is handed a blank checkpoint, so its own code casts, quantizes, places and shards as in a real
run. That checkpoint lies in the rehearsal's folder, and never in a cache or beside the config.
"""

from __future__ import annotations

import copy
import inspect
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from stepwatch.client.import_hooks import when_imported
from stepwatch.rehearsal.inside.blank_checkpoint import write_blank
from stepwatch.rehearsal.inside.folder import Part

_LFS_POINTER = b"version https://git-lfs"


def install(part: Part) -> None:
    when_imported("transformers.modeling_utils", partial(_in_transformers, part))
    when_imported("diffusers.models.modeling_utils", partial(_in_diffusers, part))
    when_imported("timm.models._builder", partial(_in_timm, part))


def _in_transformers(part: Part, library: Any) -> None:
    if (original := getattr(library, "_get_resolved_checkpoint_files", None)) is None:
        return

    def resolve(*args: Any, **kwargs: Any) -> Any:
        loading = sys._getframe(1).f_locals  # only from_pretrained has the class and its final config
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        name = given["pretrained_model_name_or_path"]
        if name is None or given.get("gguf_file") or not {"cls", "config"} <= loading.keys():
            return original(*args, **kwargs)
        where = {**(given.get("download_kwargs") or given), "local_files_only": True}
        local = {"download_kwargs": where} if "download_kwargs" in given else where
        if found := _on_disk(lambda: original(**{**given, **local})):
            return found
        place = {key: where[key] for key in ("cache_dir", "revision", "subfolder") if where.get(key)}
        # With no config either, the class's default sizes would pass for the model's.
        if not _on_disk(lambda: library.cached_file(name, "config.json", local_files_only=True, **place)):
            return original(*args, **kwargs)
        _quantize_while_loading(part, name, loading.get("hf_quantizer"))
        return _as_shards(write_blank(_transformers_tensors(part, library, name, loading), part.folder.path))

    library._get_resolved_checkpoint_files = resolve


def _transformers_tensors(part: Part, library: Any, name: object, loading: dict[str, Any]) -> dict[str, Any]:
    torch, config = sys.modules["torch"], copy.deepcopy(loading["config"])
    asked = loading.get("dtype") or loading.get("torch_dtype")
    stored = vars(config).get("dtype") or vars(config).get("torch_dtype")
    if asked == "auto" and not stored:
        part.assume(f"the config of {name} names no dtype, so its weights are taken to be saved in fp32")
    with library.set_zero3_state():  # or its parts would shard themselves
        model = _on_meta(
            lambda: loading["cls"](config, *loading.get("model_args", ()), **loading.get("model_kwargs", {}))
        )
    model.tie_weights()
    tensors = _saved_tensors(model, stored if asked in (None, "auto") else asked)
    _tell(part, name)
    # Checkpoints keep experts apart, and stacking them takes memory while loading.
    as_published = getattr(library, "revert_weight_conversion", lambda _, tensors: tensors)
    with torch.device("meta"):
        return dict(as_published(model, tensors))


def _in_diffusers(part: Part, library: Any) -> None:
    def wrap(original: Callable[..., Any], is_sharded: bool) -> Callable[..., Any]:
        def resolve(name: Any, *args: Any, **kwargs: Any) -> Any:
            loading = sys._getframe(1).f_locals
            local = partial(original, name, *args, **{**kwargs, "local_files_only": True})
            if found := _on_disk(local):
                return found
            if not {"cls", "config"} <= loading.keys():
                return original(name, *args, **kwargs)
            if not is_sharded and loading.get("allow_pickle") and ".safetensors" in kwargs["weights_name"]:
                raise OSError(f"{name} has no {kwargs['weights_name']}")  # it looks for a pickle next
            _quantize_while_loading(part, name, loading.get("hf_quantizer"))
            model = _on_meta(
                lambda: loading["cls"].from_config(
                    copy.deepcopy(loading["config"]), **loading.get("unused_kwargs", {})
                )
            )
            tensors = _saved_tensors(model, loading.get("torch_dtype") or loading.get("dtype"))
            _tell(part, os.path.join(name, kwargs.get("subfolder") or "").rstrip("/"))
            if is_sharded:
                return _as_shards(write_blank(tensors, part.folder.path))
            return str(next(iter(write_blank(tensors, part.folder.path, math.inf).values())))

        return resolve

    for function, is_sharded in (("_get_model_file", False), ("_get_checkpoint_shard_files", True)):
        if hasattr(library, function):
            setattr(library, function, wrap(getattr(library, function), is_sharded))


def _in_timm(part: Part, library: Any) -> None:
    """Its model is whole before the weights are copied in, so that can be left out."""
    original = library.load_pretrained

    def load_pretrained(model: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(model, *args, **kwargs)
        except FileNotFoundError as error:
            if type(error).__name__ != "LocalEntryNotFoundError":
                raise
            _tell(part, model.pretrained_cfg.get("hf_hub_id") or type(model).__name__)

    library.load_pretrained = load_pretrained


def _on_disk(find: Callable[[], Any]) -> Any:
    """What `find` gives, a file or a list of them with their index, if all of them are really there."""
    try:
        found = find()
        for path in found[0] if isinstance(found, tuple) else filter(None, [found]):
            with open(path, "rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    return None
    except PermissionError:
        raise
    except OSError:
        return None
    return found


def _quantize_while_loading(part: Part, name: object, quantizer: Any) -> None:
    if not getattr(quantizer, "pre_quantized", False):
        return
    method = quantizer.quantization_config.quant_method
    if method != "bitsandbytes":
        part.fail(
            f"the weights of {name} are not on disk, and its config does not give their shapes, as they are "
            f"saved in {getattr(method, 'value', method)}. Download them first"
        )
    quantizer.pre_quantized = False
    part.assume(f"{name} was quantized while loading, so loading its real weights may take less memory")


def _on_meta(build: Callable[[], Any]) -> Any:
    torch = sys.modules["torch"]
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return build()


def _saved_tensors(model: Any, dtype: Any) -> dict[str, Any]:
    """Tied ones once. They have the type that is wanted, as a cast would fill the host's memory."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    dtype = dtype if isinstance(dtype, torch.dtype) else torch.float32
    first: dict[int, tuple[str, Any]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            first.setdefault(id(tensor), (name, tensor))
    return {
        name: torch.empty(
            getattr(tensor, "ds_shape", tensor.shape),  # under the script's own zero.Init
            dtype=dtype if tensor.is_floating_point() else tensor.dtype,
            device="meta",
        )
        for name, tensor in first.values()
    }


def _as_shards(files: dict[str, Path]) -> tuple[list[str], dict[str, object]]:
    index = {"all_checkpoint_keys": list(files), "weight_map": {key: files[key].name for key in files}}
    return sorted(set(map(str, files.values()))), dict(index)


def _tell(part: Part, name: object) -> None:
    part.assume(f"the weights of {name} are not on disk, so blank ones with its config's shapes were loaded")

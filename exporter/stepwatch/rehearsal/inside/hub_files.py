"""Has the supervisor fetch a model's config and tokenizer, as the script has no network.

It asks at the first file that is not cached, and does not wait for an error: transformers makes an empty
tokenizer where it finds no vocabulary.
"""

from __future__ import annotations

import functools
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from stepwatch.client.import_hooks import when_imported
from stepwatch.rehearsal.inside.folder import Part

_SMALL = (
    ".json",
    ".txt",
    ".jinja",
    ".py",
    ".yaml",
    ".model",
    ".spm",
    ".tiktoken",
    ".bpe",
    ".codes",
    ".vocab",
)


def is_small(file: str) -> bool:
    """Configs, vocabularies, templates and code, of the model or of a pipeline's part."""
    return file.endswith(_SMALL) and file.count("/") <= 1


def listing_of(listings: Path, snapshot: Path) -> Path:
    """Where the small files that a commit has are noted, so that its absent ones are asked for only once."""
    return listings / snapshot.parents[1].name / f"{snapshot.name}.json"


def install(part: Part) -> None:
    if part.settings["hub"]:
        when_imported("huggingface_hub.file_download", functools.partial(_wrap, part, "hf_hub_download"))
        when_imported(
            "huggingface_hub._snapshot_download", functools.partial(_wrap, part, "snapshot_download")
        )


def _wrap(part: Part, function: str, module: ModuleType) -> None:
    original: Callable[..., Any] = getattr(module, function)

    @functools.wraps(original)
    def download(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(("repo_id", "filename"), args)), **kwargs}  # noqa: B905
        if given.get("repo_type") in (None, "model") and "repo_id" in given:
            cache = given.get("cache_dir") or sys.modules["huggingface_hub.constants"].HF_HUB_CACHE
            revision = getattr(given.get("revision"), "resolved", given.get("revision")) or "main"
            asked = "/".join(filter(None, (given.get("subfolder"), given.get("filename"))))
            for file in filter(is_small, [asked] if asked else ["config.json", "tokenizer_config.json"]):
                _provide(part, Path(cache).expanduser(), str(given["repo_id"]), str(revision), file)
        return original(*args, **kwargs)

    setattr(module, function, download)


def _provide(part: Part, cache: Path, name: str, revision: str, file: str) -> None:
    hub, folder = part.settings["hub"], f"models--{name.replace('/', '--')}"
    own, fetched = cache / folder, Path(hub["cache"]) / folder
    commit = _commit(own, revision) or _commit(fetched, revision) or revision
    snapshot = own / "snapshots" / commit
    if not (snapshot / file).exists() and own.resolve() != fetched.resolve():  # the script has its own cache
        _copy_small_files(fetched / "snapshots" / commit, snapshot)
        if snapshot.exists() and commit != revision:
            (own / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
            (own / "refs" / revision).write_text(commit)
    if (snapshot / file).exists() or (own / ".no_exist" / commit / file).exists():
        return
    listing = listing_of(Path(hub["listings"]), snapshot)
    if listing.exists() and snapshot.exists() and file not in json.loads(listing.read_text()):
        return
    if failure := hub["tried"].get(f"{name}@{commit}"):
        part.assume(f"only cached files were used: {failure}")
    elif failure is None and hub["may_ask"]:
        part.finish({"needs_model": [name, commit]})


def _commit(repository: Path, revision: str) -> str | None:
    ref = repository / "refs" / revision
    return ref.read_text().strip() if ref.is_file() else None


def _copy_small_files(source: Path, target: Path) -> None:
    for file in (str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()):
        if is_small(file) and not (target / file).exists():
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, target / file)

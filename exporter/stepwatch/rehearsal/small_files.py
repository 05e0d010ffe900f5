"""Fetches, outside the guard, the small files of the hub's models that a rehearsed script asks for."""

import json
import os
import re
from pathlib import Path

from stepwatch.jobspec.hub import HubError, fetch_file, list_files, pinned
from stepwatch.jobspec.huggingface import HUB_NAME, hub_cache, repository_of
from stepwatch.rehearsal.inside.hub_files import is_small, listing_of
from stepwatch.standin.build import private_cache

MOST_MODELS, MOST_FILES = 16, 100
_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class SmallFiles:
    """Of one rehearsal, which starts again after each model."""

    def __init__(self, has_network: bool) -> None:
        self._has_network = has_network
        self._tried: dict[str, str] = {}  # with why it failed, or nothing

    def settings(self) -> dict[str, object] | None:
        """For `inside/hub_files.py`. A script that has the network fetches for itself."""
        if self._has_network:
            return None
        is_offline = os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")
        return {
            "cache": str(hub_cache().absolute()),
            "listings": str(_listings()),
            "tried": self._tried,
            "may_ask": not is_offline and len(self._tried) < MOST_MODELS,
        }

    def fetch(self, name: str, revision: str) -> None:
        try:
            _fetch(name, revision)
            self._tried[f"{name}@{revision}"] = ""
        except (HubError, OSError) as error:
            self._tried[f"{name}@{revision}"] = f"the files of {name} were not fetched, as {error}"

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self._tried.values())))


def _listings() -> Path:
    return private_cache() / "hub-listings"


def _fetch(name: str, revision: str) -> None:
    if not HUB_NAME.fullmatch(name) or not _REVISION.fullmatch(revision):  # they are the script's words
        raise HubError("that is no model's name and revision")
    small = sorted(filter(is_small, list_files(name, revision)), key=lambda file: ("/" in file, file))
    if len(small) > MOST_FILES:
        raise HubError(f"it has more than {MOST_FILES} small files; download it with `hf download`")
    fetched = [file for file in small if fetch_file(name, file, revision)]
    listing = listing_of(_listings(), repository_of(name) / "snapshots" / pinned(name, revision))
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text(json.dumps(fetched))

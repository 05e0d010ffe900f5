"""Fetching a model's small files into the Hugging Face cache. Only `plan` and `rehearse` do so."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from stepwatch.jobspec.huggingface import NotCachedError, hub_cache, repository_of
from stepwatch.parsing.errors import ConfigError

MAX_FILE_BYTES = 64 << 20  # the largest tokenizers take half of this
TIMEOUT_SECONDS = 10
T = TypeVar("T")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class HubError(Exception):
    """Why a model's files cannot be had."""


def fetching_configs(read: Callable[[], T]) -> T:
    """Calls `read` again once the model that it missed has its config.json. Raises ConfigError."""
    fetched = set()
    while True:
        try:
            return read()
        except NotCachedError as missed:
            if missed.name in fetched:
                raise
            fetched.add(missed.name)
            try:
                if not fetch_file(missed.name, "config.json"):
                    raise HubError(f"its config.json is larger than {MAX_FILE_BYTES >> 20} MiB")
            except HubError as error:
                problem = f"{missed.absence}, and {error}. Or give --model the path of its config.json"
                raise ConfigError(problem, missed.file, missed.line, missed.key) from None


def fetch_file(name: str, file: str, revision: str = "main") -> bool:
    """False for one that is too large. Raises HubError."""
    import huggingface_hub as hub  # slow to import, and seldom needed

    with _explained(name):
        revision = pinned(name, revision)
        if isinstance(hub.try_to_load_from_cache(name, file, hub_cache(), revision), str):
            return True
        url = hub.hf_hub_url(name, file, revision=revision)
        if (hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS).size or 0) > MAX_FILE_BYTES:
            return False
        hub.hf_hub_download(name, file, revision=revision, cache_dir=hub_cache())
        return True


def list_files(name: str, revision: str) -> list[str]:
    """Raises HubError."""
    import huggingface_hub as hub

    with _explained(name):
        listed = hub.model_info(name, revision=pinned(name, revision), timeout=TIMEOUT_SECONDS)
        return [file.rfilename for file in listed.siblings or ()]


def pinned(name: str, revision: str) -> str:
    """The cached commit, if any. A newer one would take the branch from weights that offline jobs use."""
    ref = repository_of(name) / "refs" / revision
    return ref.read_text().strip() if ref.is_file() else revision


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub import constants, errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise HubError("HF_HUB_OFFLINE forbids fetching it") from None
    except errors.GatedRepoError:
        page = f"{constants.ENDPOINT}/{name}"
        raise HubError(f"it is gated: ask for access at {page}, then {_LOG_IN}") from None
    except errors.RepositoryNotFoundError:
        raise HubError(f"the hub has no such model; if it is private, {_LOG_IN}") from None
    except errors.RevisionNotFoundError:
        raise HubError("the hub has no such revision of it") from None
    except errors.HfHubHTTPError as error:
        raise HubError(f"the hub answered {error.response.status_code}") from None
    except Exception as error:  # each version of the client has another HTTP library's errors
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise HubError(f"it could not be fetched from {constants.ENDPOINT}: {reason}") from None

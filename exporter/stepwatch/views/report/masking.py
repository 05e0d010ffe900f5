"""Hides what looks like a token or a password, in a report that is sent to other people."""

import functools
import re
from typing import Any, TypeVar

from msgspec import Struct, structs

T = TypeVar("T")

MASK = "[masked]"
# The end of a name whose value is secret: HF_TOKEN, --api-key, "client_secret" or X-Amz-Signature.
_NAME = (
    r"(?:token|secret|pass(?:word|wd|phrase)|credentials?|signature"
    r"|(?:api|access|secret|private|account|license|auth|wandb|subscription|encryption)[ _-]?key(?:_?id)?"
    r"|(?<![a-z])(?:pwd|auth|sig)|[_-]pass|_key)"
)
_VALUE = r"""(?:\\"[^"]*|"(?:\\.|[^"\\])*|'(?:\\.|[^'\\])*|\([^)]*|[^\s"'&]+)"""
# Each has the secret as its last group.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(.*?(?=-----END)|.*)",
        r"(://[^\s/:@]*:)([^\s]+(?=@))",
        r"(://)([\w-]{16,}(?=@))",
        r"(hooks\.slack\.com/\w+/|/api/webhooks/)([\w/-]+)",
        r"""((?:authorization|cookie)\\?["']?\s*[:=,]\s*b?\\?["']?)([^"'\n]+)""",
        r"(\bbearer\s+)([\w.~+/=-]{8,})",
        r"""((?:\s-u|--user)[ =]["']?[^\s:]+:)([^\s"']+)""",
        rf"""({_NAME}\\?["']?\]?\s*[:=]\s*(?:b(?=["']))?)({_VALUE})""",
        rf"""({_NAME}["'],\s*)(?=["'])((?!["']--){_VALUE})""",  # a pair
        r"""([?&]key=|\bmysql\w*\s(?:[^\n]*\s)?-p)([^\s"'&]+)""",
        # A flag, in a command line or in a list of arguments.
        rf"""(--[\w-]*(?:{_NAME}|(?<=-)key)(?:["'],\s*|\s+))((?!--){_VALUE})""",
        rf"""({_NAME}\s+(?:is\s+)?["']?)((?=[^\s"']*\d)[^\s"']{{8,}})""",
        # Keys that their issuers mark. A long message is cut, so the start of one counts too.
        r"(?-i:(?<![A-Za-z0-9])((?:hf_|api_org_|gh[pousr]_|[sr]k_live_|npm_)[A-Za-z0-9]{16,}"
        r"|(?:github_pat_|glpat-|sk-|xox[a-z]-|AIza|ya29\.|nvapi-|pypi-|wandb_v1_|dapi)(?=[\w.-]*[A-Z\d])"
        r"[\w.-]{16,}|A[KS]IA[A-Z0-9]{12,}|eyJ[\w-]{8,}(?:\.[\w-]*){0,4}))",
    )
]
# Keys that have no mark: Weights & Biases' hex, and random base64 such as AWS's and Azure's.
_UNMARKED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{32,}={0,2}|(?<=/)[A-Za-z0-9]{32,}")
_HEX = re.compile(r"[0-9a-f]+")
_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
LONGEST_RANDOM_RUN = 3.2  # on average, of one kind of character; those of words and paths are longer


def masked(value: T) -> T:
    """Every text in it. That must come before any is shortened, which could hide what marks a secret."""
    copy: Any = value
    if isinstance(value, str):
        copy = _masked_text(value)
    elif isinstance(value, Struct):
        copy = structs.replace(value, **{key: masked(each) for key, each in structs.asdict(value).items()})
    elif isinstance(value, dict):
        copy = {masked(key): masked(each) for key, each in value.items()}
    elif isinstance(value, list | tuple):
        copy = type(value)(map(masked, value))
    result: T = copy
    return result


@functools.lru_cache(maxsize=4096)  # ranks share most of their texts
def _masked_text(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(_mask_last_group, text)
    return _UNMARKED.sub(lambda found: MASK if _is_random(found[0]) else found[0], text)


def _mask_last_group(found: re.Match[str]) -> str:
    secret = found.groups()[-1]
    opening = secret[: len(secret) - len(secret[1:] if secret.startswith("(") else secret.lstrip("\\\"'"))]
    return found[0].removesuffix(secret) + opening + MASK


def _is_random(word: str) -> bool:
    is_mixed = word.lower() != word != word.upper()
    return bool(_HEX.fullmatch(word)) or (
        is_mixed and len(word) < LONGEST_RANDOM_RUN * len(_RUNS.findall(word))
    )

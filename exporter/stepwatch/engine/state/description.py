"""What is kept of a trainer's description: the keys that mean something, as JSON of bounded size."""

from collections.abc import Mapping

import msgspec

from stepwatch.jobspec import JOB_KEYS
from stepwatch.wire.limits import MAX_MODEL_CONFIG_BYTES
from stepwatch.wire.messages import Hello, RefusedError

MODEL_KEY = "model_config"
MAX_VALUE_BYTES = 256
_MOST_BYTES = {
    prefix + key: MAX_VALUE_BYTES
    for key, job_key in JOB_KEYS.items()
    if not job_key.config_only
    for prefix in ("", "stage3_")
} | {MODEL_KEY: MAX_MODEL_CONFIG_BYTES, "other_models": MAX_VALUE_BYTES}

Description = dict[str, bytes]  # as objects, the same JSON can take twenty times the memory


def take_description(hello: Hello) -> tuple[Description, RefusedError | None]:
    """Removes it from the hello. Also returns what had to be left out, if anything."""
    claims, hello.description = hello.description or {}, None
    if hello.world_size:
        claims["world_size"] = hello.world_size
    kept, refusal = {}, None
    for key in claims.keys() & _MOST_BYTES.keys():
        if len(text := msgspec.json.encode(claims[key])) <= _MOST_BYTES[key]:
            kept[key] = text
        else:
            refusal = RefusedError("description_too_large", f"`{key}` may have {_MOST_BYTES[key]} bytes")
    return kept, refusal


def decoded(description: Mapping[str, bytes]) -> dict[str, object]:
    return {key: msgspec.json.decode(text) for key, text in description.items()}

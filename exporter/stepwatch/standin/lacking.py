"""Gives every call that the stand-in does not implement a body which names it and fails.

Without one, the call would fall through to NVIDIA's library, with handles that the stand-in made up.
"""

import re
from collections.abc import Iterable

# By prefix, the library's own code for "not supported".
_ERRORS = {
    "(__)?cuda[A-Z]": 801,
    "cublas": 15,
    "cudnn": 3000,
    "cufft": 16,
    "cuFile": 5001,
    "curand": 999,
    "cusolver": 9,
    "cusparse": 10,
    "nccl": 5,
    "cu[A-Z]": 801,
}
# These only describe a library or its errors, so the real ones stay.
_HARMLESS = re.compile(
    r"(?!cu[A-Z])\w+?Get((Last)?Error(String|Name)|Status(String|Name)|(Cudart)?Version|Property)|ncclGetLastError"
)
# Other names for the same call: with a default stream for each thread, and the driver's for 64-bit sizes.
_VARIANT = re.compile(r"(cu[A-Z][^_]+)(?:_v2)?(?:_pt[sd][sz])?|(\w+)_pt[sd][sz]")


def driver_calls(header: str) -> set[str]:
    """There is no driver to list its calls, so they are read from `cuda.h`."""
    declared = re.findall(r"CUDAAPI\s+(cu[A-Z]\w+)\s*\(", header)
    renamed = re.findall(r"#\s*define\s+cu[A-Z]\w+\s+(?:__CUDA_API_PT\w+\()?(cu[A-Z]\w+)", header)
    per_thread = re.findall(r"__CUDA_API_(PTSZ|PTDS)\((cu\w+)\)", header)
    return {*declared, *renamed, *(f"{name}_{suffix.lower()}" for suffix, name in per_thread)}


def fill_gaps(calls: Iterable[str], implemented: set[str]) -> tuple[str, list[str]]:
    """C source for the calls that are lacking, and linker flags for those implemented under another name."""
    bodies, aliases = ["int standin_lacks(const char*, int);"], []
    for name in sorted(set(calls) - implemented):
        error = next((code for prefix, code in _ERRORS.items() if re.match(prefix, name)), None)
        variant = _VARIANT.fullmatch(name)
        plain = variant and (variant[1] or variant[2])
        if plain in implemented:
            aliases.append(f"-Wl,--defsym={name}={plain}")
        elif error and name.isidentifier() and not _HARMLESS.fullmatch(name):
            bodies.append(f'int {name}(void) {{ return standin_lacks("{name}", {error}); }}')
    return "\n".join(bodies), aliases

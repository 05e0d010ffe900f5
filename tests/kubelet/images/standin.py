"""Builds the project's NVML stand-in for FOLDER of the guest. Usage: standin.py CHECKOUT ROOT FOLDER"""

import importlib
import subprocess
import sys
from pathlib import Path

checkout, root, folder = sys.argv[1:]
sys.path.insert(0, f"{checkout}/tests/support")
support = importlib.import_module("nvml")
built = support.StandIn(root + folder, gpus=8)
(built.folder / "state").chmod(0o666)
(built.folder / "uuids").write_text("".join(f"{built.uuid(gpu)}\n" for gpu in range(8)))

# The path of the state file is compiled in, and is another one in the guest.
header = built.folder / "generated.h"
header.write_text(header.read_text().replace(str(Path(root).resolve()), ""))
compile_it = [
    "cc",
    "-shared",
    "-fPIC",
    "-pthread",
    "-I.",
    support.SOURCE / "nvml.c",
    "-o",
    "libnvidia-ml.so.1",
]
subprocess.run(compile_it, cwd=built.folder, check=True)

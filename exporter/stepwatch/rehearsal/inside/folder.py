"""The folder through which a rehearsal's processes and their supervisor talk."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any, NoReturn

FOLDER_VARIABLE, RANK_VARIABLE = "STEPWATCH_REHEARSAL", "STEPWATCH_REHEARSED_RANK"
LIBRARY_VARIABLE = "STEPWATCH_REHEARSAL_LIBRARY"
GPUS_A_NODE = 8


class Folder:
    """Each file is written whole, or not at all."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, data: bytes) -> None:
        unfinished = self.path / f".{name}.{os.getpid()}"
        unfinished.write_bytes(data)
        unfinished.replace(self.path / name)

    def tell(self, name: str, value: object) -> None:
        self.write(name, json.dumps(value).encode())

    def told(self, name: str) -> Any:
        path = self.path / name
        return json.loads(path.read_bytes()) if path.exists() else None

    def wait_for(self, name: str) -> bytes:
        while not (self.path / name).exists():
            time.sleep(0.005)
        return (self.path / name).read_bytes()

    def ask_for_rank(self, rank: int) -> None:
        (self.path / f"wanted-{rank}").touch()

    def wanted_ranks(self) -> set[int]:
        return {int(path.name.partition("-")[2]) for path in self.path.glob("wanted-*")}


class Part:
    """The rank that this command plays."""

    def __init__(self) -> None:
        self.folder, self.rank = Folder(Path(os.environ[FOLDER_VARIABLE])), int(os.environ[RANK_VARIABLE])
        self.settings: dict[str, Any] = self.folder.told("settings")
        self.assumptions: dict[str, None] = {}

    def assume(self, sentence: str) -> None:
        self.assumptions[sentence] = None

    def progress(self, doing: str) -> None:
        self.folder.tell(f"progress-{self.rank}", doing)

    def finish(self, outcome: dict[str, object]) -> NoReturn:
        """It waits to be killed: if it ended, a shell script would go on to its next command."""
        self.folder.tell(f"outcome-{self.rank}", outcome)
        while True:
            time.sleep(60)

    def fail(self, why: str) -> NoReturn:
        self.finish({"error": why})

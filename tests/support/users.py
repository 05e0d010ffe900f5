"""Runs stepwatch as root or as an ordinary user, with mounts that only that command has."""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import missing, require_program

ORDINARY, OTHER_GROUP = 54321, 54322
SYSTEM_PYTHON = "/usr/bin/python3"  # this environment's may be in root's home
_PACKAGES = ("stepwatch", "click", "msgspec", "pygments", "rich", "yaml")


def require_root():
    if os.geteuid():
        missing("only root can make mounts and become another user")
    require_program("unshare"), require_program("setpriv")


def install_for_everyone(folder):
    """What `stepwatch rehearse` imports, for the system's Python."""
    require_root()
    asked = [require_program(SYSTEM_PYTHON), "-c", "import sys; print(sys.implementation.cache_tag)"]
    if subprocess.check_output(asked, text=True).strip() != sys.implementation.cache_tag:
        missing(f"{SYSTEM_PYTHON} is not of this Python's version")
    for name in _PACKAGES:
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, folder / name)
    (folder / "main.py").write_text("from stepwatch.cli import main\nmain()\n")
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)


@dataclass
class User:
    id: int
    installed: Path
    home: Path

    def __post_init__(self):
        for folder in (self.home, self.temporary):
            folder.mkdir()
            os.chown(folder, self.id, self.id)

    @property
    def temporary(self):
        return self.home.with_name("temporary")

    def start(self, *command, cwd=None, mounts="true", afterwards=None, stdin=None):
        """`mounts` and `afterwards` are shell commands that root runs, in the command's mount namespace."""
        become = ["setpriv", f"--reuid={self.id}", f"--regid={self.id}", f"--groups={OTHER_GROUP}"]
        script = f'{mounts} && "$@"; {afterwards}' if afterwards else f'{mounts} && exec "$@"'
        return subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, "sh", *become, *map(str, command)],
            cwd=cwd or self.home,
            env={"PATH": "/usr/bin:/bin", "HOME": str(self.home), "TMPDIR": str(self.temporary)},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, **options):
        return self.start(*command, **options).communicate()[0]

    @property
    def rehearse(self):
        return SYSTEM_PYTHON, self.installed / "main.py", "rehearse"

"""`stepwatch copy-client`, and Pythons that have nothing but its copy."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.test_other_environments import REPORT, installed_python
from tests.support.programs import STEPWATCH

pytestmark = pytest.mark.slow


def copy(folder, **options):
    return subprocess.run([STEPWATCH, "copy-client", folder], capture_output=True, text=True, **options)


def test_the_oldest_python_reports_from_a_copy_that_was_moved(folder, daemon):
    printed = Path(copy("made/here", cwd=folder).stdout.strip())
    (folder / "made/here").rename(folder / "mounted")
    path = folder / "mounted" / printed.relative_to(folder / "made/here")
    env = {"PYTHONPATH": str(path), "STEPWATCH_ADDRESS": daemon.address}
    source = f"{REPORT}\nprint(stepwatch.__file__)"
    done = subprocess.run([installed_python("3.9"), "-c", source], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{folder}/mounted/stepwatch/__init__.py\n", "")
    daemon.wait_until("tokens_total", 5)


def test_stepwatch_run_in_a_watched_pod_sums_up_once(folder, daemon, clean_environment):
    path = [copy(folder).stdout.strip(), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = clean_environment | {"PYTHONPATH": ":".join(path), "STEPWATCH_ADDRESS": daemon.address}
    command = [STEPWATCH, "run", "--", sys.executable, "-c", REPORT]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert done.stderr.count("stepwatch summary") == 1
    daemon.wait_until("tokens_total", 5)


def test_the_copy_has_every_module_that_it_imports_and_any_user_can_read_it(folder):
    copy(folder, umask=0o077, check=True)
    imported = set()
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("stepwatch"):
                imported.add(node.module)
    assert "stepwatch.client.pytorch.install" in imported
    paths = [folder / name.replace(".", "/") for name in imported]
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").is_file())] == []
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*")} == {0o644, 0o755}


def test_it_replaces_its_own_copy_and_nothing_else(folder):
    (folder / "data").touch()
    first = copy(folder).stdout
    (folder / "stepwatch/outdated.py").touch()
    assert copy(folder).stdout == first
    assert not (folder / "stepwatch/outdated.py").exists()
    assert {path.name for path in folder.iterdir()} == {"data", "stepwatch"}


@pytest.mark.parametrize(
    ("name", "cause"), [("", "not an earlier copy"), ("a:b", "colon"), ("file/below", "Not a directory")]
)
def test_a_folder_that_cannot_serve_is_refused(folder, name, cause):
    (folder / "stepwatch").mkdir()
    (folder / "file").touch()
    done = copy(folder / name)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr

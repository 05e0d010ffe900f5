"""Interpreters that stepwatch is not installed in."""

import subprocess
import venv
from pathlib import Path

import pytest

from tests.support.programs import STEPWATCH

pytestmark = pytest.mark.slow

REPORT = "import stepwatch\nwith stepwatch.connect().step(tokens=5): pass"
IS_LOADED = "import sys, torch; print('stepwatch' in sys.modules)"
TORCH = """
import sys, types
installs = []
hooks = sys.modules["stepwatch.client.pytorch.install"] = types.ModuleType("install")
hooks.install = lambda job: installs.append(job) or installs.clear
"""
SHOW_CUSTOMIZE = "import sitecustomize; print(sitecustomize.OWNER)"


@pytest.fixture
def python(folder):
    """Its `torch` only counts how often the hooks are installed."""
    venv.create(folder / "venv", symlinks=True)
    (next(folder.glob("venv/lib/*/site-packages")) / "torch.py").write_text(TORCH)
    return folder / "venv/bin/python"


@pytest.fixture
def packages(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def installed_python(version):
    found = [
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
        *Path("/usr/bin").glob(f"python{version}"),
    ]
    return found[0] if found else pytest.skip(f"Python {version} is not installed")


def test_it_reports_from_an_empty_environment(run, daemon, python):
    done = run("--job", "far", "--", python, "-c", REPORT, STEPWATCH_ADDRESS=daemon.address)
    assert (done.returncode, done.stderr) == (0, "")
    daemon.wait_until("tokens_total", 5, training_job="far")


def test_a_python_that_never_imports_torch_loads_nothing(run, folder, python, clean_environment):
    source = "import atexit, sys, importlib.util as u; u.find_spec('torch'); print(sorted(sys.modules))"
    bare = subprocess.check_output([python, "-c", source], env=clean_environment, cwd=folder, text=True)
    assert run("--", python, "-c", source).stdout == bare


@pytest.mark.parametrize(
    ("source", "installs"),
    [
        ("import torch", 1),
        ("import stepwatch, torch", 1),
        ("import torch, stepwatch; stepwatch.instrument()", 1),
        ("import stepwatch; stepwatch.connect(); import torch", 0),
        ("import torch, stepwatch; stepwatch.connect()", 0),
    ],
)
def test_a_script_is_watched_once_whatever_it_imports_first(run, daemon, python, source, installs):
    shown = "print(len(torch.installs), type(torch.__loader__).__name__)"
    done = run("--", python, "-c", f"{source}; {shown}", STEPWATCH_ADDRESS=daemon.address)
    assert (done.stdout, done.stderr) == (f"{installs} SourceFileLoader\n", "")


def test_a_file_named_stepwatch_beside_the_script_is_not_run(run, folder, python):
    (folder / "stepwatch.py").write_text("print('theirs')")
    assert run("--", python, "-c", "import torch; print(len(torch.installs))").stdout == "1\n"


@pytest.mark.parametrize("during", ["stepwatch.client.watch", "stepwatch.client.pytorch.install"])
def test_what_a_signal_handler_raises_while_stepwatch_starts_reaches_the_script(
    run, folder, python, packages, during
):
    (packages / "torch.py").write_text("")
    (folder / "script.py").write_text(
        "import signal, sys\n"
        "def stop(*_): raise RuntimeError('pre-empted')\n"
        "signal.signal(signal.SIGTERM, stop)\n"
        f"pending = [{during!r}]\n"
        "def interrupt(event, args):\n"
        "    if event == 'import' and args[0] in pending:\n"
        "        pending.clear(); signal.raise_signal(signal.SIGTERM)\n"
        "sys.addaudithook(interrupt)\n"
        "try: import torch\n"
        "except RuntimeError as error: print(error)\n"
    )
    done = run("--", python, "script.py")
    assert (done.stdout, done.stderr) == ("pre-empted\n", "")


def test_nothing_but_stepwatch_is_exposed(run, folder, python, clean_environment):
    source = (
        "import sys, importlib.util as u; print(sys.path, u.find_spec('click'), u.find_spec('sitecustomize'))"
    )
    bare = subprocess.check_output([python, "-c", source], env=clean_environment, cwd=folder, text=True)
    assert run("--", python, "-c", source).stdout == bare


@pytest.mark.parametrize("place", ["path", "environment"])
def test_the_users_sitecustomize_runs_once_and_keeps_its_name(run, folder, python, packages, place):
    home = folder if place == "path" else packages
    if place == "environment" and not subprocess.run([python, "-c", "import sitecustomize"]).returncode:
        pytest.skip("this Python's own sitecustomize comes before the environment's")
    (home / "sitecustomize.py").write_text("OWNER = 'user'; import sys; print('ran', sys.executable)")
    env = {"PYTHONPATH": str(folder)} if place == "path" else {}
    done = run("--", python, "-c", f"{SHOW_CUSTOMIZE}; {IS_LOADED}", **env)
    assert done.stdout.count(f"ran {python}\n") == 1
    assert (done.stdout.split()[-2:], done.stderr) == (["user", "True"], "")


def test_a_broken_sitecustomize_is_reported_as_python_would(run, folder, python):
    (folder / "sitecustomize.py").write_text("import absent_module")
    done = run("--", python, "-c", IS_LOADED, PYTHONPATH=str(folder))
    assert done.stdout == "True\n"
    assert "No module named 'absent_module'" in done.stderr


def test_the_environments_own_stepwatch_is_the_one_used(run, python, packages):
    (packages / "stepwatch.py").write_text("def instrument(): print('theirs')")
    assert run("--", python, "-c", "import torch").stdout == "theirs\n"


def test_an_own_stepwatch_that_cannot_instrument_is_left_in_place(run, python, packages):
    (packages / "stepwatch.py").write_text("OWNER = 'user'")
    done = run("--", python, "-c", "import stepwatch; print(stepwatch.OWNER)")
    [warning] = done.stderr.splitlines()
    assert (done.stdout, "has no instrument()" in warning) == ("user\n", True)


def test_a_folder_named_stepwatch_is_not_taken_for_it(run, folder, python):
    (folder / "stepwatch").mkdir()
    done = run("--", python, "-c", "from stepwatch import instrument", PYTHONPATH=str(folder))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_started_processes_have_it_too(run, folder, python, method):
    (folder / "parent.py").write_text(
        "import multiprocessing\n"
        "if __name__ == '__main__':\n"
        f"    context = multiprocessing.get_context({method!r})\n"
        f"    child = context.Process(target=exec, args=({IS_LOADED!r}, {{}}))\n"
        "    child.start(); child.join()\n"
    )
    done = run("--", python, "parent.py")
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_a_run_inside_a_run(run, folder, python):
    (folder / "sitecustomize.py").write_text("OWNER = 'user'")
    source = f"{SHOW_CUSTOMIZE}; {IS_LOADED}; import os; print(os.environ['STEPWATCH_JOB'])"
    inner = [STEPWATCH, "run", "--job", "inner", "--", python, "-c", source]
    done = run("--job", "outer", "--", *inner, PYTHONPATH=str(folder))
    assert (done.stdout.split(), done.stderr) == (["user", "True", "inner"], "")


@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_other_versions_report(run, daemon, version):
    done = run("--", installed_python(version), "-c", REPORT, STEPWATCH_ADDRESS=daemon.address)
    assert (done.returncode, done.stderr) == (0, "")
    daemon.wait_until("tokens_total", 5)


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.8"])
def test_an_old_python_and_its_children_get_one_warning(run, folder, version):
    (folder / "sitecustomize.py").write_text("OWNER = 'user'")
    source = f"{SHOW_CUSTOMIZE}; import subprocess, sys; subprocess.check_call([sys.executable, '-c', ''])"
    done = run("--", installed_python(version), "-c", source, PYTHONPATH=str(folder))
    [warning] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "older than Python 3.9" in warning) == (0, "user\n", True)

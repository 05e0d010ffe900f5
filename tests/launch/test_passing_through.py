import json
import signal
import subprocess
import sys

import pytest

from tests.support.programs import STEPWATCH

ECHO = "import json, sys; print(json.dumps([sys.argv[1:], input()])); print('e', file=sys.stderr); exit(7)"


@pytest.mark.parametrize("separator", [["--"], []])
def test_arguments_streams_and_exit_code(run, separator):
    arguments = ["--job", "x", "--", "", "a b", "$HOME", "*", "--help", "ü\n"]
    done = run(*separator, sys.executable, "-c", ECHO, *arguments, stdin="typed\n")
    assert (json.loads(done.stdout), done.stderr, done.returncode) == ([arguments, "typed"], "e\n", 7)


def test_the_command_keeps_the_process_and_gets_its_signals(clean_environment):
    command = [STEPWATCH, "run", "--", "sh", "-c", "echo $$; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment, **pipes) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(signal.SIGUSR1)
        assert process.wait(30) == -signal.SIGUSR1


def test_the_same_signals_are_ignored(clean_environment):
    def ignored(*prefix):
        command = ["nohup", *prefix, "grep", "SigIgn", "/proc/self/status"]
        return subprocess.check_output(command, env=clean_environment)

    assert ignored(STEPWATCH, "run", "--") == ignored()


def test_only_our_variables_are_added_even_in_the_c_locale():
    output = subprocess.check_output(
        [STEPWATCH, "run", "--no-record", "--", "/usr/bin/env"], env={}, text=True
    )
    names = {line.partition("=")[0] for line in output.splitlines()}
    assert {name for name in names if "STEPWATCH_" not in name} == {"PYTHONPATH"}


def test_disabled_it_changes_nothing():
    command = [STEPWATCH, "run", "--no-record", "--", "/usr/bin/env"]
    assert subprocess.check_output(command, env={"STEPWATCH_DISABLE": "1"}) == b"STEPWATCH_DISABLE=1\n"


@pytest.mark.parametrize(
    ("program", "code", "reason"),
    [
        ("no-such-trainer", 127, "command not found"),
        ("", 127, "command not found"),
        ("./plain", 126, "permission denied"),
        ("/", 126, "it is a folder"),
        ("./windows", 126, "line endings"),
    ],
)
@pytest.mark.slow
def test_a_command_that_cannot_start(run, folder, program, code, reason):
    (folder / "plain").touch()
    (folder / "windows").write_bytes(b"#!/bin/sh\r\necho\r\n")
    (folder / "windows").chmod(0o755)
    done = run("--", program)
    [line] = done.stderr.splitlines()
    assert (done.returncode, reason in line, repr(program) in line) == (code, True, True), line


def test_a_script_with_no_interpreter_line_runs_as_in_a_shell(run, folder):
    (folder / "go").write_text('echo "$1"\n')
    (folder / "go").chmod(0o755)
    assert run("--", "./go", "a b").stdout == "a b\n"


@pytest.mark.parametrize("words", [[], ["--"], ["--job", " ", "true"], ["--job", "x" * 129, "true"]])
def test_bad_usage(run, words):
    done = run(*words)
    assert (done.returncode, "Error:" in done.stderr) == (2, True)


def test_an_isolated_interpreter_gets_a_warning(run):
    done = run("--", sys.executable, "-uI", "-c", "pass")
    assert (done.returncode, "started with -uI" in done.stderr) == (0, True)

import json
import os
import subprocess
import sys
from dataclasses import fields

import pytest

from stepwatch.config import Config, load_config
from stepwatch.jobspec import JOB_KEYS
from stepwatch.model.state import model_state_bytes
from stepwatch.parsing.errors import ConfigError
from stepwatch.wire.address import TcpAddress, UnixAddress
from tests.support.programs import ROOT

JOB = "jobs:\n  - name: a\n"
CLEAN = JOB + "    parameters: 8000000000\n    world_size: 8\n    sharding: full_shard\n    offload: none\n"


@pytest.fixture
def load(folder):
    def write_and_load(content):
        path = folder / "c.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return write_and_load


def check(path):
    return subprocess.run([sys.executable, "-m", "stepwatch", "check", path], capture_output=True, text=True)


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "jobs:\n", "jobs: []\n"])
def test_an_empty_file_is_the_defaults(load, content):
    assert load(content) == Config()


def test_top_level_keys(load, folder):
    config = load(
        "listen: [unix:a.sock, 'tcp:127.0.0.1:9']\nsample_interval_seconds: 0.1\nwindow_seconds: 2m\n"
        "dcgm_compatible: Yes\ntoken_file: secret\n"
    )
    assert config == Config(
        listen=(UnixAddress(f"{folder}/a.sock"), TcpAddress("127.0.0.1", 9)),
        sample_interval_seconds=0.1,
        window_seconds=120,
        dcgm_compatible=True,
        token_file=folder / "secret",
    )


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.replace("8000000000", count)
            for count in ("8e9", "8B", "8_000_000_000", "'8e9'", "8,000,000,000")
        ),
        CLEAN.replace("full_shard", "ZeRO-3"),
        CLEAN.replace("none", "OFF"),
        CLEAN.replace("size: 8", 'size: "08"'),
        "\ufeff" + CLEAN.replace("\n", "\t\r\n"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_file_as_people_type_it_reads_as_meant(load, content):
    assert model_state_bytes(load(content).jobs[0].resolve()) == 16e9
    assert load(content) == load(CLEAN)


def test_a_merged_job_overrides_its_anchor(load):
    jobs = load(
        "jobs:\n- &a {name: 007, world_size: 4, optimizer: sgd}\n- {<<: *a, name: no, world_size: 2}\n"
    ).jobs
    specs = [job.resolve() for job in jobs]
    assert [(s.name, s.world_size, s.optimizer) for s in specs] == [("007", 4, "sgd"), ("no", 2, "sgd")]


ERRORS = {
    ":1: window_second: unknown key; did you mean window_seconds?": "window_second: 1",
    ":3: precision: 'bf16-mixd' is not one of": JOB + "    precision: bf16-mixd",
    ":3: name: repeated key": JOB + "    name: b",
    ":3: name: two jobs are named 'a'": JOB + "  - name: a",
    ":3: jobs: this job has no name": JOB + "  - world_size: 2",
    ":4: sharding: framework ddp cannot do full_shard": JOB + "    framework: ddp\n    sharding: zero3",
    ":4: shard_size: shard_size 3 does not divide world_size 8": JOB + "    world_size: 8\n    shard_size: 3",
    ":3: sharding: hybrid sharding needs shard_size": JOB + "    sharding: hybrid_shard",
    ":3: sequence_length: '4k' is not a whole number": JOB + "    sequence_length: 4k",
    ":3: world_size: '2.5' is not a whole number": JOB + "    world_size: 2.5",
    ":3: model: ": JOB + "    model: absent.json",
    ":1: window_seconds: '.nan' is not a time": "window_seconds: .nan",
    ":1: listen: 'localhost' is not an address": "listen: localhost",
    ":1: world_size: this is a job's key": "world_size: 2",
    "use spaces, not tabs": "jobs:\n\t- name: a",
    ":2: not valid YAML": "\n\x00",
    ":2: is not UTF-8": b"\n\xff",
    ":1: \\x1b[2J: unknown key": '"\\e[2J": 1',
    "a second document": "jobs: []\n---\njobs: []",
    "is not supported": "jobs: !!python/name:os.getcwd ''",
    "at most 128 characters": f"jobs: [{{name: {'x' * 129}}}]",
    "larger than the limit": "#" * (1 << 20) + "\n",
    "more than 32 levels": "jobs: " + "[" * 5000,
    "names no complete anchor": "jobs: &a [*a]",
    "more than 100,000 values": "a0: &a0 x\n"
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
    "more than 1000 jobs": json.dumps({"jobs": [{}] * 1001}),
}


@pytest.mark.parametrize("message", ERRORS)
def test_an_error_names_its_place_and_cause(load, folder, message):
    with pytest.raises(ConfigError) as raised:
        load(ERRORS[message])
    assert str(raised.value).startswith(f"{folder}/c.yaml")
    assert message in str(raised.value)


def test_a_named_pipe_does_not_hang(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(ConfigError, match="not a regular file"):
        load_config(folder / "pipe")


def test_check_summarises_the_example():
    done = check(ROOT / "examples/stepwatch.yaml")
    assert done.returncode == 0
    assert "8,030,261,248 parameters" in done.stdout
    assert "model state: 16.6 GB" in done.stdout


def test_check_exits_2_with_one_line(folder):
    done = check(folder / "absent.yaml")
    assert (done.returncode, done.stderr) == (
        2,
        f"{folder}/absent.yaml: cannot be read: No such file or directory\n",
    )


def test_every_key_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [
        key for key in (*JOB_KEYS, *(field.name for field in fields(Config))) if f"`{key}`" not in page
    ] == []

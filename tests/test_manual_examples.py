"""The manual's examples work as they are written."""

import json
import re
import shlex
import shutil
import subprocess

import bcrypt
import pytest
import trustme
import yaml
from click.testing import CliRunner

from stepwatch.cli import main
from stepwatch.config.schema import CONFIG_KEYS
from stepwatch.config.web import load_web_config
from stepwatch.jobspec import JOB_KEYS
from tests.helm import chart
from tests.planning.jobs import MODEL
from tests.support.programs import ROOT, require_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The others need a daemon or start a job, as their own tests do. Here they are only parsed.
RUN_HERE = ("plan", "check", "runs", "report", "prune")
COMMAND = re.compile(r"(?:^|^\$ |srun |=\w+ |-- |&& |\$\()stepwatch (\w(?:'[^']*'|[^#|&>)])*)")
RECIPE = f"base_model: {MODEL}\nsequence_len: 1024\nbf16: true\n"


def blocks(*languages):
    for page in PAGES:
        for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            if language in languages:
                yield page.name, text


def commands():
    """The words after `stepwatch`, and the lines of output that the manual shows."""
    for page, text in blocks("sh", "bash", "console"):
        lines = text.replace("\\\n", " ").splitlines()
        for place, line in enumerate(lines):
            if found := COMMAND.search(line):
                shown = "\n".join(lines[place + 1 :]).partition("\n$ ")[0] if line.startswith("$") else ""
                yield pytest.param(shlex.split(found[1]), shown.splitlines(), id=f"{page}: {found[1][:40]}")


def values_of_keys():
    """Each value in code type in a key's row: its default, the choices that it lists, and its example."""
    rows = re.findall(
        r"^\| `(\w+)` \|(.*)\|(.*)\|$", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE
    )
    for key, default, meaning in rows:
        written = re.findall(r"^ `?([\w.-]+)`? $", default) + re.findall(r"such as `(.*?)`", meaning)
        if key in JOB_KEYS and hasattr(JOB_KEYS[key].parse, "names"):
            written += re.findall(r"`([\w-]+)`", meaning)
        for value in dict.fromkeys(written):
            if value not in ("none", "unknown", "required", "inferred"):
                yield key, value


@pytest.fixture
def stepwatch(folder, monkeypatch):
    """In a folder with the files and the runs that the examples name."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("STEPWATCH_RUNS", str(folder / "runs"))
    (folder / "examples").symlink_to(ROOT / "examples")
    shutil.copy(MODEL, "config.json")
    shutil.copy(ROOT / "tests/jobspec/samples/rehearsal-1.json", "train.json")
    (folder / "full_sft.yaml").write_text(RECIPE)
    (folder / "qlora.yaml").write_text(f"{RECIPE}adapter: qlora\nlora_r: 8\nload_in_4bit: true\n")
    for hour, run in enumerate(("train-20261225-204812-ab12", "OTHER", "slow", "fixed")):
        for file in shutil.copytree(ROOT / "tests/report/samples/version-1", folder / "runs" / run).iterdir():
            header, _, rest = file.read_text().partition("\n")
            keys = json.loads(header)
            file.write_text(f"{json.dumps(keys | {'started': keys['started'] + 3600 * hour})}\n{rest}")

    def run(*words):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.mark.parametrize(("words", "shown"), list(commands()))
def test_a_command_is_understood_and_prints_what_the_manual_shows(stepwatch, words, shown):
    if words[0] not in RUN_HERE or any(word.startswith("/") for word in words):
        main.get_command(None, words[0]).make_context(words[0], words[1:])
    else:
        printed = stepwatch(*words).splitlines()
        assert [line for line in shown if line != "..." and line not in printed] == []
        assert words[0] != "plan" or any(line.startswith("Peak on") for line in printed)


@pytest.mark.parametrize(("page", "text"), list(blocks("yaml")), ids=lambda each: each.split()[0])
def test_yaml_is_accepted_by_the_program_that_it_is_for(stepwatch, folder, page, text):
    keys, file = yaml.safe_load(text).keys(), folder / "example.yaml"
    file.write_text(text)
    if keys <= set(CONFIG_KEYS):
        stepwatch("check", file.name)
        if "jobs" in keys:
            stepwatch("plan", "--config", file.name)
    elif "tls_server_config" in keys:
        authority = trustme.CA()
        authority.cert_pem.write_to_path("ca.crt")
        server = authority.issue_cert("127.0.0.1")
        for name in ("server.crt", "server.key"):
            server.private_key_and_cert_chain_pem.write_to_path(name)
        file.write_text(text.replace("$2y$10$...", bcrypt.hashpw(b"a", bcrypt.gensalt(4)).decode()))
        assert load_web_config(file).users
    elif "route" in keys:
        receivers = [{"name": name} for name in re.findall(r"receiver: ([\w-]+)", text)]
        file.write_text(f"{text}receivers: {json.dumps(receivers)}\n")
        subprocess.run([require_program("amtool"), "check-config", file], check=True)
    else:
        assert chart.render(yaml.safe_load(text))


@pytest.mark.parametrize(("key", "value"), list(values_of_keys()))
def test_a_value_in_the_table_of_keys_is_accepted_in_yaml(stepwatch, folder, key, value):
    job = "jobs:\n  - name: a\n    model: config.json\n" + "    shard_size: 1\n" * value.startswith("hybrid")
    (folder / "a.yaml").write_text(f"{job}{'    ' * (key in JOB_KEYS)}{key}: {value}\n")
    stepwatch("check", "a.yaml")
    stepwatch("plan", "--config", "a.yaml")


@pytest.mark.parametrize("text", [text for _, text in blocks("python") if "stepwatch.model" in text])
def test_python_gives_the_numbers_in_its_comments(text):
    names, checked = {}, 0
    for line in text.splitlines():
        if found := re.fullmatch(r"(.*)  # ([\d_.]+).*", line):
            assert eval(found[1], names) == pytest.approx(float(found[2]))
            checked += 1
        else:
            exec(line, names)
    assert checked

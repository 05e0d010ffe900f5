import base64
import json
import random

import pytest

from stepwatch.views.report import html
from stepwatch.views.report.comparison import compare
from stepwatch.views.report.masking import MASK, masked
from tests.support.documents import finding, job, rank, report

# Put together here, so that no scanner takes this file for a leak.
HUB = "hf_" + "QzXwVuTsRqPoNmLkJiHgFeDcBaZyXwVuTs"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("401 for {} on the hub", HUB),
        ("Incorrect key {} given", "sk-" + "proj-a1b2c3d4e5f6g7h8i9j0"),
        ("no such id {}", "AKIA" + "ABCDEFGHIJKLMNOP"),
        ("clone failed: {}", "ghp_" + "a1" * 18),
        ("wandb: {} is not valid", "0123456789abcdef" * 2 + "01234567"),
        ("expired: {}", "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln"),
        ("sent Bearer {} twice", "abc.def-ghi"),
        ("{{'Authorization': '{}'}}", "Basic dXNlcjpwdw=="),
        ("cannot reach postgres://ada:{}@db:5432/runs", "p@ss/w0rd"),
        ("cannot reach redis://:{}@cache", "hunter2"),
        ("GET https://b.example/x?X-Amz-Signature={}&part=1", "00ff"),
        ("train.py --token {} --lr 1", "hunter2"),
        ("train.py --hub-token={} --lr 1", "hunter2"),
        ("Command '['up', '--api-key', '{}', '-v']' failed", "hunter2"),
        ("curl -u ada:{} host", "hunter2"),
        ("connect(password={} host=db)", "hunter2"),
        ('{{"client_secret": "{}", "id": 3}}', "two words"),
        ("AWS_SECRET_ACCESS_KEY={} python", "abc/def"),
        ("[('password', '{}'), ('id', 3)]", "hunter2"),
        ("add_header('Authorization', '{}')", "Basic dXNlcjpwdw=="),
        ("GET https://b.example/x?key={}&part=1", "hunter2"),
        ("mysql -u ada -p{} runs", "hunter2"),
        ("login(password='{}', user=3)", r"hun\'ter2"),
        ("get(url, auth=({}))", "'ada', 'hunter2'"),
        ("the password is {} here", "hunter2hunter2"),
        ("-----BEGIN RSA PRIVATE KEY-----{}", "\nMIIE\nabcd"),
    ],
)
def test_a_secret_is_masked_and_the_rest_stays(text, secret):
    assert masked(text.format(secret)) == text.format(MASK)


def test_nearly_every_random_key_with_no_mark_is_masked():
    rng = random.Random(1)
    keys = [base64.b64encode(rng.randbytes(30)).decode() for _ in range(1000)]
    assert sum(masked(f"bad {key}") == f"bad {MASK}" for key in keys) >= 990


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB. See https://pytorch.org/docs/stable/notes/cuda.html",
        "/home/ada/projects/Llama3/checkpoints/run12/step1000/model.safetensors",
        "max_tokens=4096, tokenizer: gpt2, pad_token_id=0, --tokens 5",
        "KeyError: 'input_ids' in hf_hub_download of Qwen2VLForConditionalGeneration",
        "the token is missing, in the backward pass: 2 of 3",
        "GPU-11111111-2222-3333-4444-000000000003 on http://node1:29500/task-scheduler-for-gpus",
        "train-20261225-204812-ab12",
    ],
)
def test_ordinary_text_is_kept(text):
    assert masked(text) == text


def test_a_secret_is_masked_wherever_it_stands_and_before_it_is_shortened():
    message = f"{'x ' * 70}{HUB}"
    failed = rank(state="lost", error="OSError", error_message=message, host=HUB, phase_seconds={HUB: 1.0})
    found = [finding("rank_lost", evidence=message)]
    one = report(job(ranks=[failed], state="lost", description={"model": f"a?token={HUB}"}), findings=found)
    other = report(job(description={"model": f"b/{HUB}"}))
    page = html.render(one, compare(one, other))
    assert (HUB[:6] in page, MASK in page) == (False, True)


@pytest.mark.slow
def test_the_owner_reads_the_text_whatever_the_daemons_config_says(user):
    script = user.script(f"train(); raise OSError('401 for {HUB}')")
    assert user.start(script, "--job", f"sweep-{HUB}").wait(60) == 1
    (user.folder / "daemon.yaml").write_text("show_error_messages: false\nshow_stacks: false\n")
    told = user.report("--config", "daemon.yaml")
    assert told["jobs"][0]["ranks"][0]["error_message"] == f"401 for {HUB}"
    assert "train.py" in json.dumps(told["findings"])
    user.stepwatch("report", "--html", "page.html")
    page = (user.folder / "page.html").read_text()
    assert (HUB[:6] in page, f"401 for {MASK}" in page) == (False, True)

"""Trainers' lines, through to a scrape and the status views."""

import contextlib
import io
import json
import math
from unittest import mock

import msgspec
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from rich.console import Console

from fuzz.dice import HOSTILE_TEXT, Dice
from fuzz.samples import JOB_WORDS, JOBS, JSON_TOKENS, MODELS
from stepwatch.daemon.metrics.exposition import render
from stepwatch.status.document import Status
from stepwatch.views import terminal
from stepwatch.views.page import render_page
from stepwatch.views.status import status_of
from tests.support.daemon import Scrape, hello, step
from tests.support.node import Node

BYSTANDER = 999
WORDS = ("job", "a", "b", "npu", "checkpoint", "communication", "all_gather", "OutOfMemoryError", *JOB_WORDS)
MEMORY = {"allocated": 1e9, "peak_allocated": 2e9, "reserved": 3e9, "capacity": 4e9, "retries": 0}
COLLECTIVE = {"op": "all_reduce", "count": 1, "bytes": 1e9, "seconds": 0.1, "group_size": 2}
STEPS = [
    step(steps=1, tokens=8, memory={"peak_allocated": 1e9, "out_of_memory": 0}),
    step(
        step=9, tokens=8, skipped=0, phases={"forward": 0.2, "communication": 0.5}, collectives=[COLLECTIVE]
    ),
    step(steps=2, phases={"data": 0.3, "backward": 0.1, "optimizer": 0.3, "gc": 0.2}, memory=MEMORY),
    step(steps=0, phases={"checkpoint": 0.9}, efficiency={"memory": 0.5, "parameter_update": 0.5}),
    step(5e-324, steps=1, tokens=1e24, phases={"forward": 5e-324}, collectives=[COLLECTIVE], memory=MEMORY),
]
OTHERS = [
    {"type": "heartbeat", "phase": "forward", "still_seconds": 400.0, "waiting": True},
    {"type": "heartbeat", "groups": [{"group": "a", "issued": 1, "op": "a", "size": 2}] * 2},
    {"type": "device", "gpu": "npu", "temperature_celsius": 60.0, "communication_bandwidth_mb_s": 1.0},
    {
        "type": "heartbeat",
        "still_seconds": 400.0,
        "waiting": False,
        "groups": [{"group": "a", "issued": 2, "reached": 1}],
        "device": {"phase": "forward", "steps_behind": 1, "busy": True},
    },
    {"type": "step", "seconds": 1.0, "phases": {"graph": 0.5}, "memory": {"least_peak": 1, "setup_peak": 2}},
    {"type": "bye", "error": "a", "error_message": "CUDA error: a"},
    {"type": "bye"},
]


@contextlib.contextmanager
def _opening_nothing():
    spy = mock.Mock(side_effect=OSError)
    with contextlib.ExitStack() as patches:
        for name in ("builtins.open", "io.open", "os.open", "os.stat", "socket.socket"):
            patches.enter_context(mock.patch(name, spy))
        yield
    spy.assert_not_called()


def check(data):
    dice, node = Dice(data), Node(dcgm_compatible=True)
    node.connect(hello(attempt="a", launch="a"), step(steps=7), user=BYSTANDER)
    links = {}
    with _opening_nothing():
        while dice:
            _act(dice, node, links)
        node.examine()
        snapshot = node.snapshot()
    _check_scrape(snapshot)
    _check_views(snapshot)
    for link in links.values():
        link.close()
    node.now += node.engine.config.forget_after_seconds + 1
    assert [job.name for job in node.snapshot().jobs] == ["job"], "something outlived its connection"


def _act(dice, node, links):
    slot = dice.roll() % 4
    action = dice.pick(("steps", "steps", "steps", "other", "hello", "wait", "close"))
    if slot not in links or links[slot].was_hung_up:
        links[slot], action = node.connect(user=(1000, 1000, 1000, None)[slot]), "hello"
    link = links[slot]
    if action == "hello":
        link.send(_line(dice, _hello(dice)))
    elif action == "other":
        link.send(_line(dice, dice.pick(OTHERS)))
    elif action == "close":
        links.pop(slot).close()
    elif action == "steps":
        line, peers = _line(dice, dice.pick(STEPS)), dice.pick(([link], list(links.values())))
        for _ in range(dice.pick((1, 8, 16))):
            node.now += 1
            for peer in peers:
                peer.send(line)
        node.examine()
    else:
        node.now += dice.pick((1, 20, 400))
        node.examine()


def _hello(dice):
    message = hello(rank=dice.pick((0, 1)), attempt=dice.pick("abc"), launch=dice.pick("ab"), world_size=2)
    description = dice.pick(JOBS) | dice.pick(({}, {"model_config": dice.pick(MODELS)}))
    more = (
        dict.fromkeys(("job", "gpu", "pod"), HOSTILE_TEXT),
        {"gpu": "npu", "pod": "a", "namespace": "a", "slurm_job": "a"},
        {"elapsed_seconds": dice.pick((1, 2)), "totals": dice.pick(STEPS)},
        {"description": description | {"model": "/a", "deepspeed_config": "/a", "sockets": "unix:/a"}},
    )
    return message | dice.pick(more)


def _line(dice, message):
    return dice.damage(json.dumps(dice.vary(message, WORDS)), JSON_TOKENS) + b"\n"


def _check_scrape(snapshot):
    scrape = Scrape(render(snapshot)[0].decode())
    series = {(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples}
    assert len(series) == len(scrape.samples), "two series collide"
    assert [sample for sample in scrape.samples if not math.isfinite(sample.value)] == []
    assert scrape.by("rank", "steps_total", training_job="job") == {"0": 7}, "another user's job changed"
    strict = render(snapshot, "application/openmetrics-text; version=1.0.0")[0].decode()
    assert list(text_string_to_metric_families(strict))


def _check_views(snapshot):
    status = msgspec.json.decode(msgspec.json.encode(status_of(snapshot)), type=Status)
    assert b"2J<script>" not in render_page(status)
    console = Console(file=io.StringIO(), width=120, color_system=None, markup=False)
    console.print(terminal.view(status, 120))
    assert "\x1b" not in console.file.getvalue()

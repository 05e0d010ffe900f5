"""`--log-to`, read back from each tracker's own offline store."""

import json
import os
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from pytest import approx

from tests.support.programs import require_module

SCRIPT = Path(__file__).with_name("tracked.py")
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
ALL = "--log-to=wandb,tensorboard,mlflow"


@pytest.fixture(autouse=True)
def offline(user, monkeypatch):
    for name in ("torch", "wandb", "tensorboard", "mlflow"):
        require_module(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    user.env |= {**OFFLINE, "HOME": str(user.folder)}


def wandb_series(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, record, series = path.read_bytes(), 7, b"", defaultdict(list)
    while at + 7 <= len(data):  # LevelDB's log: blocks of 32 KiB, in which a record may be cut
        at += (left := -at % 32768) * (left < 7)
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            history, record = Record.FromString(record).history, b""
            for item in history.item:
                series[item.key or "/".join(item.nested_key)].append(
                    (history.step.num, json.loads(item.value_json))
                )
    return {name: values for name, values in series.items() if name not in ("_runtime", "_timestamp")}


def tensorboard_series(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert len(os.listdir(folder / "board")) == 1
    events = EventAccumulator(str(folder / "board")).Reload()
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def mlflow_series(folder):
    import mlflow

    client = mlflow.MlflowClient((folder / "mlruns").as_uri())
    (run,) = client.search_runs(["0"])
    assert run.info.status == "FINISHED"
    histories = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
    return {name: [(each.step, each.value) for each in history] for name, history in histories.items()}


def test_the_figures_join_the_scripts_own_series_which_stay_as_they_are_bare(user, folder):
    (folder / "c.yaml").write_text("{window_seconds: 8, jobs: [{name: tracked, peak_flops: 1e6}]}")
    bare = subprocess.Popen([sys.executable, SCRIPT, "bare", "120"], cwd=folder, env=user.env)
    log = user.stepwatch("run", ALL, "--config=c.yaml", "--", sys.executable, SCRIPT, "watched", 120).stderr
    assert (bare.wait(120), "doing without" in log) == (0, False), log
    for read in (wandb_series, tensorboard_series, mlflow_series):
        series = read(folder / "watched")
        ours = {
            name.removeprefix("stepwatch/"): series.pop(name)[-1][1] for name in list(series) if "/" in name
        }
        assert series == read(folder / "bare")
        assert len(series["loss"]) >= 119
        assert (ours["finding/input_bound"], 0 < ours["mfu"] < 1, 0 < ours["goodput"] < 0.5) == (
            1,
            True,
            True,
        )
        assert ours["samples_per_second"] == approx(4 / ours["step_seconds"], rel=0.2)
        assert 0.1 <= ours["phase_seconds/data"] < ours["step_seconds"]


def test_a_short_run_gets_figures_and_one_trackers_failure_reaches_nothing_else(user, folder):
    log = user.stepwatch("run", ALL, "--", sys.executable, SCRIPT, "short", 8, "fails").stderr
    assert log.count("doing without some figures in tensorboard") == 1
    assert list(tensorboard_series(folder / "short")) == ["loss"]
    assert all("stepwatch/step_seconds" in read(folder / "short") for read in (wandb_series, mlflow_series))

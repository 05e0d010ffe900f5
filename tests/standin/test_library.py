"""Other tests trust the stand-in's counts, errors and times."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stepwatch.model.hardware import GPUS, find_gpu
from stepwatch.standin import card_of
from tests.support.standin import standin_environment

NO_MEMORY, NOT_INITIALIZED, BARRED_BY_CAPTURE = 2, 3, 906
NOT_READY, ILLEGAL_ADDRESS, UNSUPPORTED_IN_CAPTURE, CAPTURE_INVALIDATED, CAPTURED_EVENT = (
    600,
    700,
    900,
    901,
    907,
)


@pytest.fixture
def probe(folder):
    def run(*arguments, **settings):
        env = {**os.environ, **standin_environment(folder, **settings), "STANDIN_DIR": str(folder)}
        command = [sys.executable, Path(__file__).with_name("probes.py"), *arguments]
        return json.loads(subprocess.check_output(command, env=env, timeout=60))

    return run


def test_every_known_gpu_has_a_card_whose_name_leads_back_to_it():
    for gpu in GPUS:
        card = card_of(gpu.name)
        assert find_gpu(card.name) == gpu
        assert (card.major >= 8) == gpu.has_bf16


def test_the_runtime_and_the_driver_describe_the_chosen_card(probe):
    assert probe("card", card=card_of("l40s")) == ["NVIDIA L40S", 8, 9, 142]


def test_an_overdraft_is_granted_at_the_second_asking(probe):
    assert probe("overdraw", memory_bytes=1000) == [[0, NO_MEMORY, NO_MEMORY, NO_MEMORY], 0]
    assert probe("overdraw", memory_bytes=1000, overdraft=True) == [[0, NO_MEMORY, 0, NO_MEMORY], 300]


def test_an_overdraft_is_granted_at_once_during_a_capture(probe):
    assert probe("overdraw", "during a capture", memory_bytes=1000, overdraft=True) == [[0] * 4, 1500]


def test_a_call_that_is_lacking_fails_and_is_named_once(probe, folder, capfd):
    names = ["cudaIpcGetMemHandle", "cuMemAllocPitch_v2", "cuMulticastCreate"]
    names += ["cublasZher2k_v2", "cusparseCreate", "ncclCommShrink"]
    assert probe("lacks") == [801, 801, 801, 15, 10, 5] * 2
    assert (folder / "lacking").read_text().splitlines() == names
    assert capfd.readouterr().err.splitlines() == [f"stepwatch: the stand-in GPU lacks {n}" for n in names]


def test_nvml_describes_the_same_cards(probe):
    seen = probe("nvml", nvml=True, gpus=3, memory_bytes=1000, card=card_of("T4"))
    assert seen == [3, "NVIDIA T4", 1000, 300, 700]


def test_the_files_of_a_real_gpu_cannot_be_opened(probe):
    errors = probe("opening", "/dev/nvidia-that-no-machine-has", "/dev/that-no-machine-has", "/dev/null")
    assert errors == [errno.EPERM, errno.ENOENT, None]


def test_a_rank_that_is_alone_splits_without_its_peers(probe):
    assert probe("split", alone=True) == 3


def test_each_call_is_counted(probe):
    assert probe("counts") == {
        "set device": {"contexts": 1},
        "make stream": {},
        "make event": {},
        "allocate": {"allocations": 1},
        "pin": {"host_allocations": 1},
        "launch": {"launches": 1, "streams_used": 1},
        "record": {"streams_used": 1},
        "copy to pinned": {"copies": 1},
        "copy to pageable": {"copies": 1, "synchronisations": 1},
        "wait for event": {"synchronisations": 1},
        "wait for stream": {"synchronisations": 1},
        "wait for device": {"synchronisations": 1},
        "query": {},
        "query in a new thread": {"contexts": 1},
    }


@pytest.mark.parametrize(
    ("capture_mode", "thread_mode", "call", "error"),
    [
        ("global", "global", "query_event", UNSUPPORTED_IN_CAPTURE),
        ("global", "global", "wait_for_event", UNSUPPORTED_IN_CAPTURE),
        ("global", "global", "query_stream", UNSUPPORTED_IN_CAPTURE),
        ("global", "global", "pin", UNSUPPORTED_IN_CAPTURE),
        ("global", "thread_local", "query_event", 0),
        ("global", "relaxed", "query_event", 0),
        ("thread_local", "global", "query_event", 0),
        ("relaxed", "relaxed", "query_captured_event", CAPTURED_EVENT),
    ],
)
def test_a_forbidden_call_from_another_thread_ruins_a_capture(probe, capture_mode, thread_mode, call, error):
    assert probe("capture", capture_mode, thread_mode, call) == [error, CAPTURE_INVALIDATED if error else 0]


def test_only_a_blocking_streams_capture_bars_the_legacy_stream(probe):
    assert probe("legacy_stream", "0") == {
        **{name: [BARRED_BY_CAPTURE, 0] for name in ("ask", "ask the driver")},
        **{name: [BARRED_BY_CAPTURE, CAPTURE_INVALIDATED] for name in ("query", "record", "wait")},
    }
    assert list(probe("legacy_stream", "1").values()) == [[0, 0]] * 5


def test_cuda_does_not_survive_a_fork(probe):
    assert probe("forks") == [0, [NOT_INITIALIZED], 0]


def test_the_host_runs_ahead_until_a_fatal_error(probe):
    assert probe("running_ahead") == [NOT_READY, ILLEGAL_ADDRESS, ILLEGAL_ADDRESS]


def test_a_collective_waits_for_its_last_rank_and_moves_small_data(probe):
    with ThreadPoolExecutor() as pool:
        early, late = pool.map(probe, ["two_ranks"] * 2, "01")
    assert (early["gathered"], late["gathered"], early["message"]) == ("ab", "ab", "b")
    assert early["seconds"] > 0.5

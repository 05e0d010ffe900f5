"""A careless script, which never gets as far as a step, and so ends with its own output shown."""

import select
import socket
import subprocess
import sys
import textwrap

import pytest

from tests.support.programs import require_module
from tests.support.rehearsals import try_rehearsal


@pytest.fixture
def run_folder(folder):
    for name in ("checkpoint-1/weights", "checkpoint-2/weights", "train.log"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("precious\n")
    (folder / "latest").symlink_to("checkpoint-2")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def contents(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def output_of(source, folder, *options):
    done = try_rehearsal(
        *options, "--", sys.executable, "-c", textwrap.dedent(source) + "print('THROUGH')", cwd=folder
    )
    assert "THROUGH" in done.stderr.splitlines(), done.stderr
    return done.stderr


def test_the_script_sees_its_changes_and_the_user_does_not(run_folder):
    require_module("safetensors")
    source = """
        import os, shutil, torch, safetensors.torch
        from pathlib import Path
        shutil.rmtree("checkpoint-1")
        assert not os.path.exists("checkpoint-1/weights")
        os.makedirs("checkpoint-1/deep")
        assert os.listdir("checkpoint-1") == ["deep"]
        torch.save(torch.ones(2), "latest/weights")
        assert torch.load("checkpoint-2/weights").sum() == 2
        safetensors.torch.save_file({"a": torch.ones(3)}, "checkpoint-1/../model.tmp")
        os.replace("model.tmp", "checkpoint-2/weights")
        assert safetensors.torch.load_file("latest/weights")["a"].sum() == 3
        import ctypes, subprocess
        subprocess.run(["gcc", "-shared", "-xc", "-", "-o", "built.so"], input=b"int seven() { return 7; }")
        assert ctypes.CDLL("./built.so").seven() == 7
        with open("train.log", "a") as log:
            log.write("more")
        os.chmod("train.log", 0o600)
        os.rename("train.log", "old.log")
        assert (Path("old.log").read_text(), os.path.exists("train.log")) == ("precious\\nmore", False)
        os.remove("latest"), os.symlink("checkpoint-1", "latest"), os.chdir("latest/deep")
        Path("../../train.log").write_text("anew")
        os.rename("../../checkpoint-2", "../../best")
    """
    output_of(source, run_folder)


def test_a_shell_script_is_guarded_too(run_folder):
    script = "rm -rf checkpoint-* && mv train.log old.log && mkdir -p a/b && cp old.log a/b"
    script += " && echo x >>a/b/old.log && cat a/b/old.log"
    assert "precious\nx\n" in try_rehearsal("--", "sh", "-c", script, cwd=run_folder).stderr


def test_the_kernel_refuses_a_program_that_escapes_the_library(run_folder):
    probe = "import ctypes; exit(ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) < 3)"
    if subprocess.run([sys.executable, "-c", probe]).returncode:
        pytest.skip("this kernel has no Landlock")
    done = try_rehearsal("--", "env", "-u", "LD_PRELOAD", "rm", "train.log", cwd=run_folder)
    assert "Permission denied" in done.stderr


@pytest.mark.parametrize("is_allowed", [False, True])
def test_it_reaches_only_its_own_servers(folder, is_allowed):
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        source = f"""
            import socket
            own = socket.create_server(("127.0.0.1", 0))
            socket.create_connection(own.getsockname())
            socket.socket().connect_ex({tracker.getsockname()})
        """
        output_of(source, folder, *["--allow-network"] * is_allowed)
        assert bool(select.select([tracker], [], [], 0)[0]) == is_allowed


def test_nothing_is_pushed_to_the_hub_even_with_a_network(run_folder):
    require_module("huggingface_hub")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        source = f"""
            import os
            os.environ.update(HF_ENDPOINT="http://127.0.0.1:{hub.getsockname()[1]}", HF_HUB_OFFLINE="0")
            from huggingface_hub import HfApi, create_repo, upload_folder
            upload_folder(repo_id=create_repo("model", token="t").repo_id, folder_path="latest")
            assert upload_folder(repo_id="a/b", folder_path="latest", run_as_future=True).done()
            HfApi().delete_repo("someone/model")
        """
        output_of(source, run_folder, "--allow-network")
        assert not select.select([hub], [], [], 0)[0]


def test_the_first_use_says_what_is_not_guarded(folder):
    told = [
        "does not cover" in try_rehearsal("--", "true", XDG_CACHE_HOME=str(folder)).stderr for _ in range(2)
    ]
    assert told == [True, False]

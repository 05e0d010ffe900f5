"""Careless scripts, which never get as far as a step, and so end with their own output shown."""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.support.programs import require_module
from tests.support.rehearsals import rehearse, try_rehearsal
from tests.support.users import ORDINARY, OTHER_GROUP, SYSTEM_PYTHON, User, install_for_everyone
from tests.support.waiting import wait_for

JOBS = Path(__file__).with_name("jobs")
FILES = "out/old checkpoints/1/w checkpoints/2/w best/deep/weights shards/weights config data results"
# Inside a user namespace of its own, so the machine keeps its limits. Root there may make no other kind.
NO_NAMESPACES = (
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'for kind in user mnt pid net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec "$@"',
    "sh",
)


@pytest.fixture(scope="module")
def installed():
    with tempfile.TemporaryDirectory(prefix="sw") as path:
        install_for_everyone(Path(path))
        yield Path(path)


@pytest.fixture(params=[0, ORDINARY], ids=["root", "ordinary"])
def user(request, installed, folder):
    folder.chmod(0o755)
    user = User(request.param, installed, folder / "home")
    yield user
    assert list(user.temporary.iterdir()) == []


def lay_out(top, owner, group):
    """A run's folder, and one that is far from it, below folders of root's."""
    for name in [f"run/{name}" for name in FILES.split()] + ["far/away/notes", "far/away/mine/log"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("precious\n")
    (top / "run/latest").symlink_to("shards")
    (top / "run/best/link").symlink_to("deep")
    (top / "run/mounted").mkdir()
    with (top / "run/tokens").open("wb") as tokens:
        tokens.seek(50 << 20)
        tokens.write(b"the last")
    shutil.copy(JOBS / "file_work.py", top)
    subprocess.run(["chown", "-hR", f"{owner}:{group}", top / "run", top / "far/away/mine"], check=True)
    return top / "run"


def contents(folder):
    states = {path: path.lstat() for path in folder.rglob("*")}
    return {path: (each.st_mode, each.st_size, each.st_ctime_ns) for path, each in states.items()}


def results(output):
    return [line for line in output.splitlines() if line.startswith("RESULT")]


def python(source):
    return "--", SYSTEM_PYTHON, "-c", textwrap.dedent(source)


@pytest.mark.parametrize(
    ("is_own_group", "mounts"),
    [(True, "true"), (False, "true"), (True, "mount -t tmpfs none mounted")],
    ids=["plain", "of a project's group", "above a mount"],
)
def test_file_work_goes_as_it_does_bare_and_changes_nothing(user, folder, is_own_group, mounts):
    group = user.id if is_own_group else OTHER_GROUP
    bare, rehearsed = (lay_out(folder / name, user.id, group) for name in ("bare", "a b,c:d"))
    command, before = (SYSTEM_PYTHON, "../file_work.py"), contents(rehearsed.parent)
    expected = results(user.run(*command, cwd=bare, mounts=mounts))
    assert (len(expected), sum("failed" in line for line in expected)) == (15, 4 if user.id else 2), expected
    output = user.run(*user.rehearse, "--", *command, cwd=rehearsed, mounts=mounts)
    assert results(output) == expected, output
    assert contents(rehearsed.parent) == before


def test_every_kind_of_mount_is_a_copy(user):
    """Among them are a file, and a mount below another. All are the test's own, /dev/shm too."""
    places = "disk disk/below /dev/shm"
    mounts = (
        f"mkdir disk && for at in {places}; do mkdir -p $at && mount -t tmpfs none $at && "
        "echo precious > $at/file && chmod 666 $at/file; done && "
        "touch alone && mount --bind disk/file alone"
    )
    files = "alone disk/file disk/below/file /dev/shm/file"
    script = f"for at in {files}; do echo more >> $at && touch $at.new && echo RESULT $(cat $at); done"
    afterwards = f"echo RESULT $(cat {files}; find . /dev/shm -name '*.new')"
    output = user.run(*user.rehearse, "--", "sh", "-c", script, mounts=mounts, afterwards=afterwards)
    assert results(output) == ["RESULT precious more"] * 4 + ["RESULT" + " precious" * 4], output


def test_changes_are_kept_in_memory_where_the_temporary_folder_cannot_hold_them(user):
    layers = "lowerdir=lower,upperdir=upper,workdir=work"
    mounts = f"mkdir -m 777 lower upper work && mount -t overlay none -o {layers} $TMPDIR"
    script = "echo RESULT seen > made && cat made"
    assert results(user.run(*user.rehearse, "--", "sh", "-c", script, mounts=mounts)) == ["RESULT seen"]
    assert not (user.home / "made").exists()


def test_the_user_stays_who_they_are(user):
    (user.home / "of-the-group").write_text("readable\n")
    os.chown(user.home / "of-the-group", 1, OTHER_GROUP)
    (user.home / "of-the-group").chmod(0o640)
    output = user.run(*user.rehearse, "--", "sh", "-c", "echo RESULT $(id -u; id -g; cat of-the-group; pwd)")
    assert results(output) == [f"RESULT {user.id} {user.id} readable {user.home}"]


def test_a_script_can_neither_undo_the_mounts_nor_go_around_them(user):
    target = user.home / "weights"
    target.write_text("precious")
    target.chmod(0o666)
    with user.start("cat", "/proc/self/comm", "-", stdin=subprocess.PIPE) as neighbour:
        neighbour.stdout.readline()
        script = f"""
            umount -l /tmp || echo RESULT no unmounting
            unshare -Urm sh -c 'umount -l /tmp; echo garbage > {target}'
            for pid in 1 {neighbour.pid}; do ls /proc/$pid/root/ || echo RESULT no way through $pid; done
            kill -0 {neighbour.pid} || echo RESULT no signal
            test -w /proc/sys/vm/swappiness || echo RESULT no settings
            echo RESULT disks: $(find /dev -type b)
        """
        output = user.run(*user.rehearse, "--", "sh", "-c", script)
    refused = ["unmounting", "way through 1", f"way through {neighbour.pid}", "signal", "settings"]
    assert results(output) == [*(f"RESULT no {each}" for each in refused), "RESULT disks:"], output
    assert target.read_text() == "precious"


@pytest.mark.parametrize("is_allowed", [False, True])
def test_it_reaches_only_its_own_servers(user, is_allowed):
    path, abstract = str(user.home / "daemon"), f"\0{user.home}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tracker,
        socket.create_server(path, family=socket.AF_UNIX) as daemon,
        socket.create_server(abstract, family=socket.AF_UNIX) as nameless,
    ):
        os.chmod(path, 0o777)
        source = f"""
            from socket import AF_INET, AF_UNIX, create_server, socket
            for family, address in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "own"):
                own = create_server(address, family=family)
                print("RESULT", socket(family).connect_ex(own.getsockname()))
            socket().connect_ex({tracker.getsockname()})
            socket(AF_UNIX).connect_ex({path!r})
            socket(AF_UNIX).connect_ex({abstract!r})
            print("RESULT through")
        """
        output = user.run(*user.rehearse, *["--allow-network"] * is_allowed, *python(source))
        assert results(output) == ["RESULT 0", "RESULT 0", "RESULT through"], output
        assert select.select([tracker, daemon, nameless], [], [], 0)[0] == [tracker, nameless] * is_allowed


def processes_with(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [line for line in [(process / "cmdline").read_bytes()] if mark.encode() in line]
    return found


@pytest.mark.parametrize("options", [[], ["--unguarded"]], ids=["guarded", "unguarded"])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
def test_a_killed_rehearsal_leaves_nothing_behind(user, number, options):
    mark = str(user.home / "detached")
    script = f"setsid sh -c 'sleep 600; :' {mark} & sleep 600"
    with user.start(*user.rehearse, *options, "--", "sh", "-c", script) as rehearsal:
        wait_for(lambda: any(line.startswith(b"sh\0-c\0sleep") for line in processes_with(mark)))
        os.killpg(rehearsal.pid, number)
        assert "Traceback" not in rehearsal.communicate()[0]
    wait_for(lambda: not processes_with(mark))


@pytest.mark.parametrize("depth", [1, 2], ids=["keeper", "worker"])
def test_nothing_is_left_when_one_of_its_own_processes_is_killed(user, depth):
    mark = str(user.home / "script")
    script = f"mkdir closed; touch closed/file; chmod 0 closed; exec sh -c 'sleep 600; :' {mark}"
    with user.start(*user.rehearse, "--", "sh", "-c", script) as rehearsal:
        wait_for(lambda: any(line.startswith(b"sh\0-c\0sleep") for line in processes_with(mark)))
        victim = rehearsal.pid
        for _ in range(depth):
            victim = int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(victim)]))
        os.kill(victim, signal.SIGKILL)
        assert "the process that supervised it was killed" in rehearsal.communicate()[0]
    wait_for(lambda: not processes_with(mark))


def test_without_namespaces_it_refuses_unless_told_to_go_unguarded(user):
    command = "--", "touch", "made"
    with user.start(*NO_NAMESPACES, *user.rehearse, *command) as refused:
        output = refused.communicate()[0]
    assert (refused.returncode, (user.home / "made").exists()) == (1, False)
    assert all(words in output for words in ("not make namespaces", "max_user_namespaces", "--unguarded"))
    output = user.run(*NO_NAMESPACES, *user.rehearse, "--unguarded", *command)
    assert ("unguarded: what the script writes" in output, (user.home / "made").exists()) == (True, True)


def test_root_of_a_user_namespace_is_guarded_too(user, folder):
    """As in a rootless container."""
    run = lay_out(folder / "top", user.id, user.id)
    before, source = (
        contents(run),
        "import os; os.rename('best', 'old'); print('RESULT', *os.listdir('old/deep'))",
    )
    output = user.run("unshare", "--user", "--map-root-user", *user.rehearse, *python(source), cwd=run)
    assert (results(output), contents(run)) == (["RESULT weights"], before), output


def test_loader_workers_map_one_big_file_under_another_preloaded_library(folder):
    with (folder / "tokens.bin").open("wb") as tokens:
        tokens.truncate(600 << 20)
    before = contents(folder)
    answer = rehearse("--", "env", "LD_PRELOAD=libm.so.6", sys.executable, JOBS / "mapped.py", cwd=folder)
    assert (answer["verdict"], contents(folder)) == ("fits", before)


def test_nothing_is_pushed_to_the_hub_even_with_a_network(folder):
    require_module("huggingface_hub")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        source = f"""
            import os
            os.environ.update(HF_ENDPOINT="http://127.0.0.1:{hub.getsockname()[1]}", HF_HUB_OFFLINE="0")
            from huggingface_hub import HfApi, create_repo, upload_folder
            upload_folder(repo_id=create_repo("model", token="t").repo_id, folder_path=".")
            assert upload_folder(repo_id="a/b", folder_path=".", run_as_future=True).done()
            HfApi().delete_repo("someone/model")
            print("RESULT through")
        """
        command = sys.executable, "-c", textwrap.dedent(source)
        done = try_rehearsal("--allow-network", "--", *command, cwd=folder)
        assert (results(done.stderr), select.select([hub], [], [], 0)[0]) == (["RESULT through"], [])


def test_the_first_use_says_what_is_not_guarded(user):
    assert ["does not cover" in user.run(*user.rehearse, "--", "true") for _ in range(2)] == [True, False]

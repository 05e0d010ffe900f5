"""Ordinary work on files, which prints the same lines bare and rehearsed. `test_guards.py` lays them out."""

import fcntl
import glob
import mmap
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path


def shell(command, **options):
    subprocess.run(command, shell=True, check=True, stderr=subprocess.DEVNULL, **options)


def begin_anew():
    Path("out/log").touch()
    shutil.rmtree("out")
    os.makedirs("out")
    return os.listdir("out")


def keep_the_last_two():
    for number in (4, 5):
        os.mkdir(f"checkpoints/{number}")
        for old in sorted(glob.glob("checkpoints/*"))[:-2]:
            shutil.rmtree(old)
    return sorted(glob.glob("checkpoints/*"))


def rename_a_folder():
    os.rename("best", "former")
    shell("mv former older")
    return os.path.exists("best"), Path("older/deep/weights").read_text(), os.readlink("older/link")


def rename_onto_a_full_folder():
    os.rename("shards", "older")


def write_through_a_link():
    Path("latest/weights").write_text("garbage")
    return Path("shards/weights").read_text(), glob.glob("shards/*")


def write_a_program_and_run_it():
    Path("made.sh").write_text("#!/bin/sh\necho ran\n")
    os.chmod("made.sh", 0o755)
    return subprocess.check_output("./made.sh")


def edit_in_place():
    shell("sed -i s/precious/edited/ config && install -d -m 700 shared")
    return Path("config").read_text(), oct(os.stat("shared").st_mode)


def change_mode_and_time():
    os.chmod("data", 0o600)
    handle = os.open("data", os.O_RDONLY)
    os.fchmod(handle, 0o400)
    os.utime(handle, (1, 2))
    return oct(os.stat("data").st_mode), os.stat("data").st_mtime


def start_a_child_with_its_own_environment():
    shell("echo more >> results && ln results linked", env={"PATH": os.defpath, "LD_PRELOAD": ""})
    return Path("linked").read_text()


def _last_bytes(_):
    with open("tokens", "r+b") as file:
        return os.fstat(file.fileno()).st_size, mmap.mmap(file.fileno(), 0)[-9:]


def map_one_file_in_workers():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        return pool.map(_last_bytes, range(3))


def move_in_from_the_temporary_folder():
    handle, name = tempfile.mkstemp()
    os.write(handle, b"whole")
    os.replace(name, "replaced")
    return Path("replaced").read_text()


def lock_and_log():
    with open("replaced") as first, open("replaced") as second, sqlite3.connect("runs.db") as runs:
        runs.execute("create table runs (loss)")
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)


def write_far_away():
    with open("../far/away/notes") as notes:  # which keeps the folders above it in use
        Path("../far/away/mine/new").write_text(notes.read())
        shell("echo more >> ../far/away/mine/log")
    return Path("../far/away/mine/new").read_text(), Path("../far/away/mine/log").read_text()


def write_where_only_root_may():
    Path("../far/away/new").touch()


def change_what_only_root_may():
    Path("../far/away/notes").write_text("garbage")


if __name__ == "__main__":
    for name, work in list(globals().items()):
        if getattr(work, "__module__", None) == "__main__" and not name.startswith(("_", "shell")):
            try:
                print("RESULT", name, work())
            except OSError as error:
                print("RESULT", name, "failed:", error.strerror)
            sys.stdout.flush()

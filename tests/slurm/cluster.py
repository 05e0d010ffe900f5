"""A real Slurm of two nodes, each with a daemon and stand-in GPUs. It needs root."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.daemon import DaemonProcess
from tests.support.nvml import StandIn
from tests.support.programs import ROOT, STEPWATCH, missing, require_program
from tests.support.reports import status_of
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
NODES = ("n1", "n2")
USERS = {"user1": 61001, "user2": 61002}
SYSTEM_PYTHON = "/usr/bin/python3"  # it has no stepwatch, and every user may run it
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CONFIG = "{window_seconds: 8, stall_after_seconds: 5, hang_after_seconds: 8, sample_interval_seconds: 0.5}"
CLONE_NEWNET = 0x40000000


def require_slurm():
    if os.geteuid():
        missing("a real Slurm needs root")
    for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", SYSTEM_PYTHON):
        if not shutil.which(name, path=PATH):
            missing(f"{name} is not installed")
    require_program("cc")


@contextlib.contextmanager
def private_network():
    """Slurm binds every address. This thread, and what it starts, get a network with only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET):
            missing(f"no network namespace can be made: {os.strerror(ctypes.get_errno())}")
        try:
            # With 127.0.0.1 alone, getaddrinfo takes the machine to have no IPv4.
            commands = "link set lo up\naddr add 127.0.0.2/8 dev lo\n"
            subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True, env={"PATH": PATH})
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


class Cluster:
    def __init__(self, folder):
        self.folder, self.daemons, self.gpus = folder, {}, {}
        self.env = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            self._write_files()
            for node in NODES:
                self._start_daemon(node, stack)
            namespaces = ["unshare", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [*namespaces, HERE / "start-slurm", self.folder]
            self._slurm = stack.enter_context(subprocess.Popen(command, env=self.env, **pipes))
            stack.callback(self._slurm.kill)
            assert self._slurm.stdout.readline() == b"started\n"
            wait_for(lambda: self.run("sinfo", "-h", "-o%T", check=False) == "idle", 60, self.logs)
            yield self

    def _write_files(self):
        folder = self.folder
        folder.chmod(0o755)
        (folder / "jobs").mkdir()
        (folder / "jobs").chmod(0o777)
        # Other users may be unable to enter the checkout.
        for part in ("exporter", "examples/slurm"):
            shutil.copytree(ROOT / part, folder / part)
        shutil.copytree(HERE / "jobs", folder / "scripts")
        (folder / "slurm.conf").write_text((HERE / "slurm.conf").read_text().format(folder=folder))
        plugin = (ROOT / "examples/slurm/job_submit.lua").read_text()
        (folder / "job_submit.lua").write_text(plugin.replace("/opt/stepwatch/client", f"{folder}/exporter"))
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-7]\n")
        (folder / "hosts").write_text("127.0.0.1 localhost n1 n2\n")
        people = {"root": 0, **USERS}.items()
        (folder / "passwd").write_text("".join(f"{name}:x:{n}:{n}::/:/bin/sh\n" for name, n in people))
        (folder / "group").write_text("".join(f"{name}:x:{n}:\n" for name, n in people))
        # The two nodes share one machine, so each is told of its own folder and port.
        node, variables = f"{folder}/$SLURMD_NODENAME", f"PATH={Path(STEPWATCH).parent}:{PATH}"
        variables += f" SLURM_CONF={folder}/slurm.conf PYTHONPATH={folder}/exporter"
        for name, arguments in (
            ("allocations", f"{node}/held"),
            ("health-check", f"--url $(cat {node}/url)"),
        ):
            script = f"#!/bin/sh\nexport {variables}\nexec {folder}/examples/slurm/{name} {arguments}\n"
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)

    def _start_daemon(self, node, stack):
        home = self.folder / node
        self.gpus[node] = gpus = StandIn(home, gpus=8)
        arguments = ["--listen", f"unix:{home}/stepwatch.sock", "--slurm.folder", str(home / "held")]
        self.daemons[node] = daemon = DaemonProcess(home, CONFIG, gpus.env | self.env, arguments)
        stack.callback(daemon.stop)
        (home / "url").write_text(daemon.start().url)

    def logs(self):
        files = [*self.folder.glob("*.log"), *self.folder.glob("n?/*.log"), *self.folder.glob("jobs/*.*")]
        return "\n".join(f"{file}:\n{file.read_text(errors='replace')[-1500:]}" for file in sorted(files))

    def command(self, *words, user="root"):
        """The words that run a command on the cluster."""
        ids = [f"--set{kind}={USERS[user]}" for kind in ("uid", "gid")] if user in USERS else []
        enter = ["nsenter", f"--target={self._slurm.pid}", "--mount", "--uts", *ids]
        return [*enter, "env", f"--chdir={self.folder}/jobs", *map(str, words)]

    def run(self, *words, user="root", check=True, **env):
        command = self.command(*words, user=user)
        done = subprocess.run(command, env=self.env | env, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stdout + done.stderr + self.logs()
        return done.stdout.strip()

    def submit(self, line, *options, user="root", **env):
        """Returns the id of a batch job on both nodes."""
        return self.run("sbatch", "--parsable", "--nodes=2", *options, f"--wrap={line}", user=user, **env)

    def train(self, *arguments, options=(), user="root"):
        """Starts a job with a rank on each node, and returns its id."""
        script = " ".join([SYSTEM_PYTHON, f"{self.folder}/scripts/train.py", *arguments])
        return self.submit(f"srun {script}", "--job-name=train", *options, user=user)

    def signal(self, rank, number):
        """A rank's process id is of the cluster's namespace."""
        processes = f"--pid=/proc/{self._slurm.pid}/ns/pid_for_children"
        subprocess.run(["nsenter", processes, "sh", "-c", f"kill -{number:d} {rank['pid']}"], check=True)

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")

    def output(self, job):
        return (self.folder / f"jobs/slurm-{job}.out").read_text()

    def ranks(self, job):
        """From both daemons, by number."""
        jobs = (each for daemon in self.daemons.values() for each in status_of(daemon)["jobs"])
        own = (each for each in jobs if each["owner"]["slurm_job"] == job)
        return sorted((rank for each in own for rank in each["ranks"]), key=lambda rank: rank["rank"])

    def wait_for_ranks(self, job, condition, count=2, timeout=90):
        def matching():
            ranks = self.ranks(job)
            return len(ranks) == count and all(map(condition, ranks)) and ranks

        return wait_for(matching, timeout, lambda: f"{self.ranks(job)}\n{self.logs()}")

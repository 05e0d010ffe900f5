"""Whose job it is, and the name that keeps it apart from other people's."""

from typing import NamedTuple

from stepwatch.engine.state.trials import split_name, trial_name
from stepwatch.wire.messages import Hello


class Owner(NamedTuple):
    """As its trainers say. Outside a scheduler, all are None."""

    slurm_job: str | None = None
    user: str | None = None
    account: str | None = None
    namespace: str | None = None
    workload: str | None = None

    @classmethod
    def of(cls, hello: Hello) -> "Owner":
        return cls(*(getattr(hello, key) or None for key in cls._fields))


def full_name(hello: Hello) -> str:
    """It follows from the hello alone, so every node gives a job the same one."""
    name, trial = split_name(hello.job)
    return trial_name(_with_owner(name, hello), trial)


def _with_owner(name: str, hello: Hello) -> str:
    if hello.slurm_job:
        return name if name.endswith(f"-{hello.slurm_job}") else f"{name}-{hello.slurm_job}"
    workload = None if hello.workload == name else hello.workload
    return "/".join(filter(None, (hello.namespace, workload, name)))

"""The config file's top level. A new key is one field; a nested section is a dataclass and `section`."""

# ruff: noqa: RUF009  (key, scalar and section return dataclass fields)

import contextlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.jobspec.jobs import JobConfig, read_addresses, read_jobs
from stepwatch.jobspec.recipes.recognise import refuse_other_files
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError
from stepwatch.parsing.files import read_yaml
from stepwatch.parsing.values import boolean, seconds, share
from stepwatch.wire.address import Address

T = TypeVar("T")


def key(default: T, read: Callable[[Node], T]) -> T:
    return field(default=default, metadata={"read": read})


def scalar(default: T, parse: Callable[[object], T]) -> T:
    return key(default, lambda node: node.parse(parse))


def section(kind: type[T]) -> T:
    return key(kind(), lambda node: read_section(kind, node))


def read_section(kind: type[T], node: Node) -> T:
    declared: Any = kind
    readers = {item.name: item.metadata["read"] for item in fields(declared)}
    return kind(**{name: readers[name](entry) for name, entry in node.entries(readers).items()})


@dataclass(frozen=True)
class Thresholds:
    """Where each finding starts."""

    input_share: float = scalar(0.2, share)
    optimizer_share: float = scalar(0.25, share)
    idle_share: float = scalar(0.2, share)
    recompile_share: float = scalar(0.1, share)
    padding_share: float = scalar(0.5, share)
    gc_share: float = scalar(0.1, share)
    untracked_share: float = scalar(0.4, share)
    checkpoint_share: float = scalar(0.15, share)
    evaluation_share: float = scalar(0.2, share)
    communication_share: float = scalar(0.3, share)
    straggler: float = scalar(0.15, share)
    imbalance_share: float = scalar(0.1, share)
    uneven_share: float = scalar(0.15, share)
    bubble_share: float = scalar(0.2, share)
    slowdown: float = scalar(0.25, share)
    throttled: float = scalar(0.05, share)
    cpu_wait_share: float = scalar(0.4, share)
    free_memory: float = scalar(0.08, share)
    fragmentation: float = scalar(0.5, share)
    over_prediction: float = scalar(0.15, share)
    leak_horizon_seconds: float = scalar(86400.0, seconds)


@dataclass(frozen=True)
class Config:
    listen: tuple[Address, ...] = key((), read_addresses)  # empty is the default socket
    sample_interval_seconds: float = scalar(1.0, seconds)
    window_seconds: float = scalar(60.0, seconds)
    stall_after_seconds: float = scalar(15.0, seconds)
    hang_after_seconds: float = scalar(300.0, seconds)
    forget_after_seconds: float = scalar(600.0, seconds)
    show_stacks: bool = scalar(True, boolean)
    show_error_messages: bool = scalar(False, boolean)
    dcgm_compatible: bool = scalar(False, boolean)
    token_file: Path | None = key(None, Node.path)
    thresholds: Thresholds = section(Thresholds)
    jobs: tuple[JobConfig, ...] = key((), read_jobs)


CONFIG_KEYS = tuple(item.name for item in fields(Config))


def load_config(path: Path) -> Config:
    """Reads the file and every file that it names. Raises ConfigError."""
    return read_config(read_yaml(Path(path)))


def read_config(document: Node) -> Config:
    refuse_other_files(document, CONFIG_KEYS)
    for name, entry in document.entries().items():
        if name in JOB_KEYS:
            raise entry.error("this is a job's key; indent it under an entry of jobs")
    return read_section(Config, document)


def limits_of(config: Config) -> dict[str, object]:
    """What a run's record keeps of its config, so that its report judges as its watcher did."""
    times = ("window_seconds", "stall_after_seconds", "hang_after_seconds")
    return {**{name: getattr(config, name) for name in times}, "thresholds": asdict(config.thresholds)}


def config_with(limits: object) -> Config:
    """From what `limits_of` gave. A newer stepwatch's may not be understood, and then the defaults hold."""
    with contextlib.suppress(ConfigError):
        return read_section(Config, Node.of(limits))
    return Config()

"""The config file, with the command line's flags laid over it."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepwatch.config import Config, load_config
from stepwatch.config.web import WebConfig, load_web_config
from stepwatch.daemon.file_changes import Stamps, stamp
from stepwatch.holders.slurm_folder import DEFAULT_FOLDER
from stepwatch.wire.address import WEB_PORT, Address, TcpAddress

DEFAULT_WEB_ADDRESS = TcpAddress("127.0.0.1", WEB_PORT)
MAX_TOKEN_BYTES = 1024


class SettingsError(Exception):
    """Each part is valid alone, but they cannot be used together or on this machine."""


@dataclass(frozen=True)
class Settings:
    config: Config
    web: WebConfig
    stamps: Stamps  # of the files whose change causes a reload
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class Options:
    config_file: Path | None = None
    web_address: TcpAddress = DEFAULT_WEB_ADDRESS
    listen: tuple[Address, ...] = ()
    defaults: Config = field(default_factory=Config)  # used with no file
    web_config_file: Path | None = None
    pods_file: Path | None = None
    late_driver_file: Path | None = None
    kubernetes_credentials: Path | None = None
    slurm_folder: Path = DEFAULT_FOLDER

    def load(self) -> Settings:
        """Raises ConfigError or SettingsError."""
        stamps = stamp([self.config_file, self.web_config_file])
        web = load_web_config(self.web_config_file) if self.web_config_file else WebConfig()
        config = load_config(self.config_file) if self.config_file else self.defaults
        config = replace(config, listen=self.listen or config.listen)
        stamps |= stamp([config.token_file, *web.files])
        token = _read_token(config.token_file)
        for address in config.listen:
            if token is None and isinstance(address, TcpAddress) and not address.is_loopback:
                raise SettingsError(
                    f"{address} is open to other hosts, so it needs a token: "
                    "set token_file in the config, or STEPWATCH_TOKEN"
                )
        return Settings(config, web, stamps, token)


def _read_token(path: Path | None) -> str | None:
    if path is None:
        return os.environ.get("STEPWATCH_TOKEN", "").strip() or None
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOKEN_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"token_file: cannot read {path}: {error.strerror}") from None
    token = content.decode("utf-8-sig", "replace").strip()
    if not token or len(content) > MAX_TOKEN_BYTES:
        raise SettingsError(f"token_file: {path} must hold a token of 1 to {MAX_TOKEN_BYTES} bytes")
    return token

"""Gets a connection to the daemon, by dialling it or by waiting for it. For the background thread."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import Any

from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.wire.address import (
    SYSTEM_SOCKET,
    Address,
    UnixAddress,
    is_private_folder,
    parse_address,
    private_socket,
)
from stepwatch.wire.sockets import bind

CONNECT_TIMEOUT_SECONDS = 1.0


class Dialler:
    waits_for_daemon = False

    def __init__(self, address: Address | None) -> None:
        self._address = address
        self.is_named = address is not None
        self.is_local = address is None or isinstance(address, UnixAddress)

    def __str__(self) -> str:
        return str(self._address or UnixAddress(SYSTEM_SOCKET))

    def open(self) -> Descriptor | None:
        for address in [self._address] if self._address else _default_addresses():
            with contextlib.suppress(OSError, UnicodeError):
                return _dial(address)
        return None

    def token(self) -> str | None:
        if self.is_local:
            return None
        with contextlib.suppress(KeyError, OSError), open(os.environ["STEPWATCH_TOKEN_FILE"], "rb") as file:
            return file.read(4096).decode("utf-8-sig", "replace").strip()
        return os.environ.get("STEPWATCH_TOKEN", "").strip() or None

    def close(self, *, owner: bool) -> None:
        pass


class Listener:
    waits_for_daemon = is_named = is_local = True

    def __init__(self, address: Address) -> None:
        self._address = address
        self._socket = Descriptor(bind(address).detach())

    def __str__(self) -> str:
        return f"listen:{self._address}"

    def open(self) -> Descriptor | None:
        with contextlib.suppress(OSError):
            if not self._socket.is_open:
                self._socket = Descriptor(bind(self._address).detach())
            return self._socket.accept()
        return None

    def token(self) -> None:
        """Whoever dials would learn it."""

    def close(self, *, owner: bool) -> None:
        self._socket.close()
        if owner and isinstance(self._address, UnixAddress):
            with contextlib.suppress(OSError):
                os.unlink(self._address.path)


def choose_transport(address: str | None, rank: object) -> Dialler | Listener:
    text = (address or os.environ.get("STEPWATCH_ADDRESS", "")).strip().replace("{rank}", str(rank))
    if text.startswith("listen:"):
        return Listener(parse_address(text.removeprefix("listen:")))
    return Dialler(parse_address(text) if text else None)


def _default_addresses() -> list[Address]:
    # Batch systems give each job a temporary folder of its own, which the daemon never saw.
    # Not `tempfile`, which would settle the folder before the script has set its own.
    folders = filter(None, [*map(os.environ.get, ("TMPDIR", "TEMP", "TMP")), "/tmp"])
    private = [private_socket(folder) for folder in dict.fromkeys(folders)]
    trusted = [path for path in private if is_private_folder(os.path.dirname(path))]
    return [UnixAddress(path) for path in (SYSTEM_SOCKET, *trusted)]


def _dial(address: Address) -> Descriptor:
    places: list[tuple[int, Any]]
    if isinstance(address, UnixAddress):
        places = [(socket.AF_UNIX, address.path)]
    else:
        found = socket.getaddrinfo(address.host or "localhost", address.port, type=socket.SOCK_STREAM)
        places = [(family, place) for family, *_, place in found]
    for family, place in places:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            on_failure.callback((descriptor := Descriptor.of_socket(family)).close)
            with descriptor.as_socket(CONNECT_TIMEOUT_SECONDS) as connection:
                connection.connect(place)
            on_failure.pop_all()
            return descriptor
    raise ConnectionRefusedError

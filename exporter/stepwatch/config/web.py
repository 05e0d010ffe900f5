"""The web config: the Prometheus exporter toolkit's keys for TLS, headers and basic auth."""

import re
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.parsing import values
from stepwatch.parsing.document import Node
from stepwatch.parsing.files import read_text, read_yaml

# The toolkit has these, and stepwatch does not.
NOT_IMPLEMENTED = frozenset(
    {
        "cert",
        "key",
        "client_ca",
        "cipher_suites",
        "curve_preferences",
        "prefer_server_cipher_suites",
        "rate_limit",
    }
)
SECTIONS = ("tls_server_config", "http_server_config", "basic_auth_users", "basic_auth")
LOGIN_KEYS = ("username_file", "password_file")
BCRYPT_PASSWORD_BYTES = 72
TLS_KEYS = (
    "cert_file",
    "key_file",
    "client_auth_type",
    "client_ca_file",
    "client_allowed_sans",
    "min_version",
    "max_version",
)
CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
# A cost of 16 already takes seconds a check.
_BCRYPT_HASH = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


@dataclass(frozen=True)
class WebConfig:
    tls: ssl.SSLContext | None = None
    allowed_names: frozenset[str] = frozenset()  # of client certificates; empty allows any
    headers: Mapping[str, str] = field(default_factory=dict)
    users: Mapping[str, str] = field(default_factory=dict, repr=False)  # bcrypt hashes
    files: tuple[Path, ...] = ()  # those that it names


def load_web_config(path: Path) -> WebConfig:
    """Raises ConfigError."""
    sections = _entries(read_yaml(path), SECTIONS)
    absent = Node(None)
    headers = _read_headers(sections.get("http_server_config", absent))
    users = _read_users(sections.get("basic_auth_users", absent))
    login = sections.get("basic_auth", absent)
    if login.value is not None:
        users |= _read_login(login)
    files = tuple(node.path() for node in login.entries().values())
    section = sections.get("tls_server_config", absent)
    keys = _entries(section, TLS_KEYS)
    if not section.value:
        return WebConfig(headers=headers, users=users, files=files)
    context = _server_context(section, keys)
    names = _verify_clients(context, keys)
    files += tuple(node.path() for key, node in keys.items() if key.endswith("_file"))
    return WebConfig(context, names, headers, users, files)


def _entries(node: Node, known: Collection[str]) -> dict[str, Node]:
    for key, entry in node.entries().items():
        if key in NOT_IMPLEMENTED:
            instead = f"; use {key}_file" if f"{key}_file" in known else ""
            raise entry.error(f"stepwatch does not implement this key of the exporter toolkit{instead}")
    return node.entries(known)


def _choice(node: Node, choices: Collection[str]) -> str:
    if (word := node.parse(values.text)) not in choices:
        raise node.error(f"stepwatch implements only {', '.join(choices)}")
    return word


def _read_headers(section: Node) -> dict[str, str]:
    keys = _entries(section, ("headers", "http2"))
    if "http2" in keys and keys["http2"].parse(values.boolean):
        raise keys["http2"].error("stepwatch does not implement HTTP/2; write false")
    headers = keys["headers"].entries(HEADERS) if "headers" in keys else {}
    for node in headers.values():
        if not node.parse(values.text).isascii():
            raise node.error("a header must be ASCII text")
    return {name: node.parse(values.text) for name, node in headers.items()}


def _read_users(section: Node) -> dict[str, str]:
    section.entries()
    users = {}
    # A user with no hash is an error: taken as absent, it could leave the server open.
    for name, node in section.value.items() if isinstance(section.value, dict) else ():
        if not isinstance(node.value, str) or not _BCRYPT_HASH.fullmatch(node.value.strip()):
            raise node.error("expected a bcrypt hash with a cost of 4 to 16, as `htpasswd -nB` prints")
        if ":" in name:
            raise node.error("a user's name cannot hold a colon")
        users[name] = node.value.strip()
    return users


def _read_login(section: Node) -> dict[str, str]:
    """One user from two plain files, which is how a Kubernetes Secret gives them to Prometheus."""
    keys = section.entries(LOGIN_KEYS)
    if len(keys) < len(LOGIN_KEYS):
        raise section.error("needs both username_file and password_file")
    name, password = (read_text(keys[key].path()).strip() for key in LOGIN_KEYS)
    if not name or ":" in name:
        raise keys["username_file"].error("the file must hold a name with no colon")
    if not 0 < len(password.encode()) <= BCRYPT_PASSWORD_BYTES:
        raise keys["password_file"].error(f"the file must hold 1 to {BCRYPT_PASSWORD_BYTES} bytes")
    import bcrypt  # most daemons have no users

    return {name: bcrypt.hashpw(password.encode(), bcrypt.gensalt(10)).decode()}


def _server_context(section: Node, keys: Mapping[str, Node]) -> ssl.SSLContext:
    if "cert_file" not in keys or "key_file" not in keys:
        raise section.error("needs both cert_file and key_file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    lowest, highest = (
        VERSIONS[_choice(keys[key], VERSIONS) if key in keys else default]
        for key, default in (("min_version", "TLS12"), ("max_version", "TLS13"))
    )
    if lowest > highest:
        raise keys["min_version"].error("is above max_version")
    context.minimum_version, context.maximum_version = lowest, highest
    for key, label in (("cert_file", "CERTIFICATE"), ("key_file", "PRIVATE KEY")):
        if f"{label}-----" not in read_text(keys[key].path()):
            raise keys[key].error(f"{keys[key].path()} holds no PEM {label.lower()}")

    def refuse_passphrase() -> str:
        raise keys["key_file"].error("the key has a passphrase, which is not supported")

    try:
        context.load_cert_chain(keys["cert_file"].path(), keys["key_file"].path(), refuse_passphrase)
    except OSError as error:
        raise section.error(f"cert_file and key_file are damaged, or are not a pair: {error}") from None
    return context


def _verify_clients(context: ssl.SSLContext, keys: Mapping[str, Node]) -> frozenset[str]:
    """Returns the names that a client's certificate may have."""
    kind = keys.get("client_auth_type")
    context.verify_mode = CLIENT_AUTH[_choice(kind, CLIENT_AUTH)] if kind else ssl.CERT_NONE
    if kind is None or context.verify_mode == ssl.CERT_NONE:
        for key in ("client_ca_file", "client_allowed_sans"):
            if key in keys and keys[key].value:
                raise keys[key].error("has no effect without client_auth_type: RequireAndVerifyClientCert")
        return frozenset()
    if "client_ca_file" not in keys:
        raise kind.error("needs client_ca_file")
    authority = keys["client_ca_file"]
    try:
        context.load_verify_locations(cadata=read_text(authority.path()).encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise authority.error(f"{authority.path()} holds no PEM certificate") from None
    names = keys["client_allowed_sans"].items() if "client_allowed_sans" in keys else []
    return frozenset(node.parse(values.text) for node in names)

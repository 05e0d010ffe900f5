import base64
import contextlib
import http.client
import os
import socket
import ssl
import subprocess

import bcrypt
import pytest
import trustme

from stepwatch.config.web import load_web_config
from stepwatch.daemon.web.server import MAX_CLIENTS
from stepwatch.parsing.errors import ConfigError
from tests.support.daemon import Scrape
from tests.support.programs import STEPWATCH
from tests.support.waiting import wait_for

PAIR = "cert_file: server.crt, key_file: server.key"
MUTUAL = f"{PAIR}, client_auth_type: RequireAndVerifyClientCert, client_ca_file: ca.crt"


def users(**passwords):
    hashes = {
        name: bcrypt.hashpw(word.encode(), bcrypt.gensalt(4)).decode() for name, word in passwords.items()
    }
    return f"basic_auth_users: {hashes}\n".replace("$2b$", "$2y$")


def issue(folder):
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    server.cert_chain_pems[0].write_to_path(folder / "server.crt")
    server.private_key_pem.write_to_path(folder / "server.key")
    return authority


def client(authority, certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


def ask(daemon, context=None, path="/metrics", login=None):
    """The response, whose status is None if the connection was refused."""
    place = ("127.0.0.1", daemon.port)
    link = (
        http.client.HTTPSConnection(*place, context=context)
        if context
        else http.client.HTTPConnection(*place)
    )
    headers = {"Authorization": b"Basic " + base64.b64encode(login.encode())} if login else {}
    with contextlib.closing(link), contextlib.suppress(OSError):
        link.request("GET", path, headers=headers)
        response = link.getresponse()
        return response.status, response.headers, response.read().decode()
    return None, {}, ""


@pytest.fixture
def authority(folder):
    return issue(folder)


@pytest.fixture
def serve(folder, make_daemon):
    def start(web_config):
        (folder / "web.yml").write_text(web_config)
        daemon = make_daemon()
        daemon.command += ["--web.config.file", str(folder / "web.yml")]
        return daemon.start()

    return start


def test_idle_clients_stall_no_scrape_and_the_excess_is_counted(serve, authority):
    daemon = serve(
        f"tls_server_config: {{{PAIR}}}\nhttp_server_config: {{headers: {{X-Frame-Options: deny}}}}"
    )
    assert daemon.url.startswith("https://")
    assert ask(daemon)[0] is None
    with contextlib.ExitStack() as idle:
        for number in range(MAX_CLIENTS + 9):
            link = idle.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            link.sendall(b"\x16\x03" * (number % 2))
        _, headers, text = ask(daemon, client(authority))
    refused = Scrape(text).by("reason", "http_rejected_total")
    assert (refused["too_many_clients"], refused["handshake_failed"]) == (10, 1)
    assert headers["X-Frame-Options"] == "deny"


def test_only_a_certificate_of_the_authority_with_an_allowed_name_gets_in(serve, authority):
    daemon = serve(
        f"tls_server_config: {{{MUTUAL}, client_allowed_sans: [prometheus, '::1'], min_version: TLS13}}"
    )
    for name in ("prometheus", "::1"):
        assert ask(daemon, client(authority, authority.issue_cert(name)))[0] == 200
    for wrong in (None, authority.issue_cert("other"), trustme.CA().issue_cert("prometheus")):
        assert ask(daemon, client(authority, wrong))[0] is None
    old = client(authority, authority.issue_cert("prometheus"))
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    assert ask(daemon, old)[0] is None


@pytest.mark.slow
def test_a_new_certificate_is_taken_and_an_emptied_file_opens_nothing(serve, folder, authority):
    daemon = serve(f"tls_server_config: {{{PAIR}}}")
    renewed = client(issue(folder))
    wait_for(lambda: ask(daemon, renewed)[0] == 200)
    (folder / "web.yml").write_text("")
    wait_for(lambda: "needs a restart" in daemon.log)
    assert (ask(daemon, renewed)[0], ask(daemon)[0]) == (200, None)


@pytest.mark.slow
def test_passwords_guard_every_view_and_a_changed_one_stops_working(serve, folder):
    daemon = serve(users(ann="pä:ss", bob="other"))
    assert ask(daemon, login="ann:pä:ss")[0] == 200
    for login in (None, "ann:", "ann:other", "eve:pä:ss", "ann:" + "x" * 100, "ann:\0"):
        for path in ("/metrics", "/", "/api/v1/status"):
            status, headers, _ = ask(daemon, path=path, login=login)
            assert (status, headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert ask(daemon, path="/-/healthy")[0] == 200
    command = [STEPWATCH, "status", "--url", daemon.url]
    assert "STEPWATCH_WEB_LOGIN" in subprocess.run(command, capture_output=True, text=True).stderr
    subprocess.run(command, env={**os.environ, "STEPWATCH_WEB_LOGIN": "bob:other"}, check=True)
    (folder / "web.yml").write_text(users(ann="new"))
    wait_for(lambda: ask(daemon, login="ann:pä:ss")[0] == 401)
    assert ask(daemon, login="ann:new")[0] == 200


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"tls_server_config: {{{PAIR}, cipher_suites: [A]}}", "cipher_suites: stepwatch does not implement"),
        ("tls_server_config: {cert: x}", "use cert_file"),
        ("rate_limit: {burst: 1}", "rate_limit: stepwatch does not implement"),
        ("http_server_config: {http2: true}", "HTTP/2"),
        ("http_server_config: {headers: {Server: x}}", "unknown key"),
        ("basic_auth_user: {}", "did you mean basic_auth_users"),
        ("basic_auth_users: {ann: secret}", "ann: expected a bcrypt hash"),
        ("basic_auth_users: {ann: }", "ann: expected a bcrypt hash"),
        ("basic_auth: {username_file: , password_file: }", "needs both"),
        ("basic_auth: {username_file: web.yml, password_file: ca.crt}", "a name with no colon"),
        ("basic_auth: {username_file: ca.crt, password_file: ca.crt}", "1 to 72 bytes"),
        ("tls_server_config: {cert_file: , key_file: }", "needs both"),
        ("tls_server_config: {cert_file: absent, key_file: server.key}", "absent: cannot be read"),
        ("tls_server_config: {cert_file: server.key, key_file: server.key}", "no PEM certificate"),
        ("tls_server_config: {cert_file: ca.crt, key_file: server.key}", "not a pair"),
        (f"tls_server_config: {{{PAIR}, client_ca_file: ca.crt}}", "no effect without client_auth_type"),
        (f"tls_server_config: {{{PAIR}, client_auth_type: RequireAnyClientCert}}", "implements only"),
        (f"tls_server_config: {{{PAIR}, client_auth_type: VerifyClientCertIfGiven}}", "needs client_ca_file"),
        (f"tls_server_config: {{{PAIR}, min_version: TLS10}}", "implements only TLS12, TLS13"),
    ],
)
def test_what_cannot_be_honoured_is_refused(folder, authority, text, problem):
    (folder / "web.yml").write_text(text)
    with pytest.raises(ConfigError, match=problem) as caught:
        load_web_config(folder / "web.yml")
    assert "secret" not in str(caught.value)

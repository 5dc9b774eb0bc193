"""Certificates as other tools make them, and as they change under a running server."""

import json
import shutil
import socket
import subprocess

import pytest

from tests.e2e import pki
from tests.e2e.cli.test_bad_input import call, serve
from tests.e2e.helpers import numbered_calls, one_line, wait_for, with_section
from trials import jobs
from trials.local_server import LocalServer

QUIET = ("--workers", "0", "--log-format", "json")


def admits(server, folder):
    return server.probe("runs", "--tls-path", folder).returncode == 0


def status(server, *flags):
    return json.loads(server.probe("status", "--json", *flags).stdout)


def warned(server, words):
    return any(words in event["message"] for event in server.events("tls_warning"))


def test_msprobes_files_with_no_alternative_name_and_encrypted_keys(tmp_path, monkeypatch):
    authority = pki.Authority(tmp_path / "certs", key=pki.rsa(2048))
    certs, passphrase = authority.folder, tmp_path / "pass phrase"
    passphrase.write_bytes(b"open sesame\r\n")
    authority.issue(certs / "server", "/C=CN/O=Lab/CN=Bench Host", key=pki.rsa(2048))
    authority.issue(certs / "client", "/C=CN/O=Lab/CN=client")
    for name, form in [("server.key", ["-traditional"]), ("client.key", [])]:
        encrypted = pki.openssl(
            "pkey", "-in", certs / name, "-aes256", *form, "-passout", "pass:open sesame"
        )
        (certs / name).write_text(encrypted)
    (certs / "crl.pem").write_text(authority.revocation_list())

    one_line(
        serve(tmp_path, "--tls-path", certs), "server.key is encrypted", "PROBE_TLS_PASSPHRASE"
    )
    given = ("--tls-passphrase-file", str(passphrase))
    with LocalServer(tmp_path, (*QUIET, *given)) as server:
        one_line(
            server.probe("runs", *given),
            "no alternative names",
            '"Bench Host"',
            "--tls-server-name",
        )
        one_line(server.probe("runs", *given, "--tls-server-name", "Bench"), "not for that name")
        section = {"tls_server_name": "Bench Host", "tls_passphrase_file": str(passphrase)}
        jobs.run(with_section(server.config("old"), section), numbered_calls, 1, 1)
        assert "old" in server.probe("runs", *given, "--tls-server-name", "Bench Host").stdout

        monkeypatch.setenv("PROBE_TLS_SERVER_NAME", "Bench Host")
        monkeypatch.setenv("PROBE_TLS_PASSPHRASE", "wrong")
        one_line(server.probe("runs"), "the passphrase does not decrypt")
        monkeypatch.setenv("PROBE_TLS_PASSPHRASE", "open sesame")
        assert server.probe("doctor", server.config("old")).returncode == 0
        monkeypatch.setenv("PROBE_TLS_PASSPHRASE_FILE", str(tmp_path / "none"))
        one_line(server.probe("runs"), "needs its passphrase", "No such file")

        # The authority that openssl made can revoke through probe.
        monkeypatch.delenv("PROBE_TLS_PASSPHRASE_FILE")
        reader = server.add_client("ann", "reader")
        assert admits(server, reader)
        assert server.probe("certs", certs, "--revoke", "ann").returncode == 0
        wait_for(lambda: not admits(server, reader))
        assert "sesame" not in server.log.read_text()


def mount(folder, version):
    """As Kubernetes does a Secret: links through one link, which is swapped in one step."""
    folder.mkdir(exist_ok=True)
    (folder / "..next").symlink_to(version)
    (folder / "..next").replace(folder / "..data")
    for file in version.iterdir():
        if not (folder / file.name).is_symlink():
            (folder / file.name).symlink_to(f"..data/{file.name}")


def test_cert_managers_files_with_intermediates_and_a_change_of_authority(tmp_path):
    old_root, new_root = pki.Authority(tmp_path / "old-root"), pki.Authority(tmp_path / "new-root")
    old, new = pki.Authority(tmp_path / "old", old_root), pki.Authority(tmp_path / "new", new_root)

    def secret(name, issuer, *roots):
        folder = issuer.issue(tmp_path / name / "tls", f"/OU=probe:reader/CN={name}", pki.LOCAL)
        (folder / "ca.crt").write_text("".join(root.crt.read_text() for root in roots))
        return folder

    old_client = secret("old-client", old, old_root, new_root)
    new_client = secret("new-client", new, old_root, new_root)
    mount(tmp_path / "certs", secret("first", old, old_root))
    with LocalServer(tmp_path, QUIET) as server:
        assert (admits(server, old_client), admits(server, new_client)) == (True, False)
        mount(server.certs, secret("second", new, old_root, new_root))
        wait_for(lambda: admits(server, new_client))
        assert admits(server, old_client)

        # A root's list revokes an intermediate, and with it all that this one issued.
        third = secret("third", new, old_root, new_root, old)
        lists = [old_root.revocation_list(old.crt), old.revocation_list(), new.revocation_list()]
        (third / "crl.pem").write_text("".join(lists))
        mount(server.certs, third)
        wait_for(lambda: not admits(server, old_client))
        one_line(server.probe("runs", "--tls-path", old_client), 'its authority "old"', "revoked")
        direct = secret("direct", new_root, new_root)
        one_line(server.probe("runs", "--tls-path", direct), "no revocation list from its issuer")
        assert 'shows "third"' in server.probe("doctor", "--tls-path", new_client).stdout
        assert admits(server, secret("no-root", new, new))

        # An authority that is taken out stays out, though its list is still there.
        both = secret("both", new, old_root, new_root, old)
        (both / "crl.pem").write_text(old.revocation_list() + new.revocation_list())
        mount(server.certs, both)
        wait_for(lambda: admits(server, old_client))
        last = secret("last", new, new_root)
        (last / "crl.pem").write_text((both / "crl.pem").read_text())
        mount(server.certs, last)
        wait_for(lambda: not admits(server, old_client))
        assert admits(server, new_client)


def test_a_bad_new_set_keeps_the_old_and_says_so_but_revocation_goes_on(tmp_path):
    with LocalServer(tmp_path, QUIET) as server:
        reader = server.add_client("ann", "reader")
        whole = (server.certs / "server.crt").read_text()
        (server.certs / "server.crt").write_text(whole[:300])
        wait_for(lambda: warned(server, "damaged or cut short"))
        assert "the earlier certificates stay in use" in status(server)["warnings"][-1]
        assert admits(server, reader)
        server.probe("certs", server.certs, "--revoke", "ann")
        wait_for(lambda: not admits(server, reader))

        (server.certs / "server.crt").write_text(whole)
        server.probe("certs", server.certs, "--renew", "server", "--host", "bench", "--days", "3")
        wait_for(lambda: warned(server, 'the certificate "probe server" expires on'))
        assert server.probe("runs", "--tls-server-name", "bench").returncode == 0
        assert "expires on" in status(server)["warnings"][-1]


def test_a_list_that_becomes_unusable_shuts_everyone_out_until_it_is_mended(tmp_path):
    with LocalServer(tmp_path, QUIET) as server:
        reader, path = server.add_client("ann", "reader"), server.certs / "crl.pem"
        authority = pki.Authority(server.certs)
        for spoil, words in [
            (path.unlink, "is gone"),
            (lambda: path.write_text(path.read_text()[:100]), "cut short"),
            (lambda: path.write_text(authority.revocation_list(life=(-60, 3))), "out of date"),
        ]:
            reloads = len(server.events("tls_reloaded"))
            path.write_text(authority.revocation_list())
            wait_for(lambda reloads=reloads: len(server.events("tls_reloaded")) > reloads)
            assert admits(server, reader)
            spoil()
            wait_for(lambda words=words: warned(server, "expired on" if "date" in words else words))
            wait_for(lambda: not admits(server, reader))
            one_line(server.probe("runs", "--tls-path", reader), "revocation list", words)


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    folder = tmp_path_factory.mktemp("issued") / "certs"
    subprocess.run(["probe", "certs", folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda own, other: "", "holds no PEM revocation list"),
        (lambda own, other: other.revocation_list(), "was not issued by an authority in ca.crt"),
        (lambda own, other: own.revocation_list(life=(-200, -100)), "is out of date since"),
        (lambda own, other: own.revocation_list(digest="sha1"), "weak signature"),
        (
            lambda own, other: own.revocation_list(
                *(own.folder / f"{side}.crt" for side in ("server", "client"))
            ),
            "has been revoked",
        ),
    ],
)
def test_neither_side_starts_beside_an_unusable_list(issued, tmp_path, make, words):
    certs = shutil.copytree(issued, tmp_path / "certs")
    (certs / "crl.pem").write_text(make(pki.Authority(certs), pki.Authority(tmp_path / "other")))
    one_line(serve(tmp_path, "--tls-path", certs), words)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        one_line(call("probe", "runs", "--server", address, "--tls-path", certs), words)


def test_weak_keys_of_a_server_or_an_authority_are_refused(issued, tmp_path):
    pki.Authority(issued).issue(tmp_path / "a/server", "/CN=a", key=pki.rsa(1024))
    one_line(serve(tmp_path, "--tls-path", tmp_path / "a"), "it has a weak key of 1024 bits")
    pki.Authority(tmp_path / "b", key=pki.rsa(1024)).issue(tmp_path / "b/server", "/CN=s")
    one_line(serve(tmp_path, "--tls-path", tmp_path / "b"), 'its authority "b"', "weak key")

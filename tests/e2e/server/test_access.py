"""Who is let in, and what those who are not are told."""

import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e import pki
from tests.e2e.helpers import numbered_calls, one_line, wait_for, with_section
from trials import jobs
from trials.jobs import captured
from trials.local_server import LocalServer

QUIET = ("--workers", "0", "--log-format", "json")
LIST_RUNS = "probe.v1.QueryService/ListRuns"


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("gated"), QUIET) as server:
        server.grpcurl(server.certs, "describe", flags=["-protoset-out", server.folder / "protos"])
        yield server


def ask(server, folder, method=LIST_RUNS):
    """Through a client that neither checks its own files nor needs the server's reflection."""
    flags = ["-protoset", server.folder / "protos", "-max-time", "60"]
    return server.grpcurl(folder, method, flags=flags)


def train(server, run, folder):
    config = server.config(run, exit_wait_seconds=1, spool_bytes=0)
    return jobs.run(with_section(config, {"tls_path": str(folder)}), numbered_calls, 1, 1)


def trains_until(stop, config=None, start=None):
    if start is not None:
        wait_for(start.exists)
        PrecisionDebugger(config)
    steps = 0
    while not stop.exists() and steps < 1500:  # A test that fails does not stop it.
        with captured():
            torch.zeros(1)
        steps += 1
        time.sleep(0.1)
    return steps


def stored(server, run):
    rows = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
    return sum(row["calls"] for row in rows if row["name"] == run)


def causes(server):
    return {event.get("cause") for event in server.events()}


def foreign(server, tmp_path):
    folder = pki.Authority(tmp_path / "other").issue(tmp_path / "c/client", "/CN=stranger")
    with (folder / "ca.crt").open("a") as bundle:
        bundle.write((server.certs / "ca.crt").read_text())
    return folder


def revoked(server, tmp_path):
    folder = server.add_client(tmp_path.name, "admin")
    assert server.probe("certs", server.certs, "--revoke", folder.name).returncode == 0
    wait_for(lambda: ask(server, folder).returncode != 0)
    return folder


def unknown_role(server, tmp_path):
    return pki.Authority(server.certs).issue(tmp_path / "c/client", "/OU=Probe:Raeder/CN=typo")


@pytest.mark.parametrize(
    ("make", "cause", "words"),
    [
        (foreign, "other_authority", "another authority issued it"),
        (revoked, "revoked", "it has been revoked"),
        (unknown_role, "wrong_role", "has only raeder"),
        (lambda *_: "", "plaintext", "may need TLS"),
    ],
)
def test_the_server_refuses_and_both_clients_name_the_cause(
    gated, tmp_path, run, make, cause, words
):
    folder = make(gated, tmp_path)
    one_line(gated.probe("runs", "--tls-path", folder), words)
    done = train(gated, run, folder)
    assert done.value == "trained"
    assert words in done.stderr
    assert "there is no run" in gated.probe("results", run).stderr
    assert cause in causes(gated)


@pytest.mark.parametrize(
    ("how", "cause", "words"),
    [
        ({"life": (-200, -100)}, "expired", "it expired on"),
        ({"life": (9000, 9900)}, "not_yet_valid", "it is not valid before"),
        ({"key": pki.rsa(1024)}, "weak", "a weak key of 1024 bits"),
        ({"digest": "sha1"}, "weak", "a weak signature"),
    ],
)
def test_a_faulty_certificate_is_refused_by_its_holder_and_by_the_server(
    gated, tmp_path, how, cause, words
):
    folder = pki.Authority(gated.certs).issue(tmp_path / "client", f"/CN={tmp_path.name}", **how)
    one_line(gated.probe("runs", "--tls-path", folder), "client.crt", words)
    refused = ask(gated, folder)
    assert "Unauthenticated" in refused.stderr
    assert words in refused.stderr
    assert any(e.get("cause") == cause and words in e["message"] for e in gated.events())


def test_a_servers_certificate_is_no_clients(gated, tmp_path):
    for source, name in [
        ("ca.crt", "ca.crt"),
        ("server.crt", "client.crt"),
        ("server.key", "client.key"),
    ]:
        shutil.copy(gated.certs / source, tmp_path / name)
    assert "has only peer" in ask(gated, tmp_path).stderr
    pki.Authority(gated.certs).issue(tmp_path / "client", "/CN=old", "extendedKeyUsage=serverAuth")
    assert "lacks the usage client auth" in ask(gated, tmp_path).stderr


def test_a_chain_that_merely_includes_a_good_certificate_is_refused(gated, tmp_path):
    folder = foreign(gated, tmp_path)
    with (folder / "client.crt").open("a") as chain:
        chain.write((gated.certs / "admin.crt").read_text() + (folder / "ca.crt").read_text())
    assert "another authority issued it" in ask(gated, folder).stderr


def test_no_certificate(gated, tmp_path):
    shutil.copy(gated.certs / "ca.crt", tmp_path)
    one_line(gated.probe("runs", "--tls-path", tmp_path), "client.crt is missing")
    with pytest.raises(RuntimeError, match=r"ConfigError.*client\.crt is missing"):
        train(gated, "none", tmp_path)
    for _ in range(5):
        assert "needs a client certificate" in ask(gated, tmp_path).stderr
    assert [e.get("cause") for e in gated.events()].count("no_certificate") == 1


def test_every_method_admits_exactly_its_roles(gated, tmp_path):
    methods = [
        re.sub(r"\.(\w+)$", r"/\1", method)
        for service in gated.grpcurl(gated.certs, "list").stdout.split()
        for method in gated.grpcurl(gated.certs, "list", service).stdout.split()
    ]
    holders = {
        role: gated.add_client(role + "-only", role)
        for role in ("trainer", "reader", "operator", "admin")
    }
    holders["no role"] = pki.Authority(gated.certs).issue(tmp_path / "client", "/OU=admin/CN=old")
    holders["usual"] = gated.certs
    holders["nobody"] = gated.folder / "no-certificate"
    holders["nobody"].mkdir()
    shutil.copy(gated.certs / "ca.crt", holders["nobody"])

    def wanted(method):
        service, name = method.split("/")
        broad = {"admin", "no role", "usual"}
        if service.endswith("AdminService") or name == "Import":
            return {"admin"}
        if name in ("Upload", "Place"):
            return broad | {"trainer"}
        if name in ("Recheck", "ControlRun"):
            return broad | {"operator"}
        if service.startswith("grpc.") or name == "Greet":
            return set(holders) - {"nobody"}
        return broad | {"operator", "reader"}

    def admitted(method):
        refusal = re.compile("PermissionDenied|Unauthenticated")
        # This one never ends by itself.
        names = ["nobody"] if method.endswith("/Watch") else holders
        return {
            name for name in names if not refusal.search(ask(gated, holders[name], method).stderr)
        }

    with ThreadPoolExecutor(2) as pool:
        found = dict(zip(methods, pool.map(admitted, methods), strict=True))
    assert found.pop("grpc.health.v1.Health/Watch", set()) == set()
    assert found == {method: wanted(method) for method in found}
    assert {"admin"} in found.values()
    assert not any("ReplayService" in method for method in methods)


def test_a_method_with_no_rule_is_closed_even_to_an_admin(gated, request):
    flags = ["-import-path", request.config.rootpath / "proto", "-proto", "probe/v1/replay.proto"]
    admin = gated.add_client("all-powerful", "admin")
    done = gated.grpcurl(admin, "probe.v1.ReplayService/Work", flags=flags)
    assert "no role may call /probe.v1.ReplayService/Work" in done.stderr


def test_a_trainer_uploads_a_reader_reads_and_only_an_admin_deletes(gated, run):
    trainer, reader = gated.add_client("node7", "trainer"), gated.add_client("ann", "reader")
    assert "Upload needs the role trainer" in train(gated, run, reader).stderr
    assert "LOST" not in train(gated, run, trainer).stderr
    one_line(gated.probe("runs", "--tls-path", trainer), "needs the role reader", '"node7"')
    assert run in gated.probe("runs", "--tls-path", reader).stdout
    one_line(gated.probe("recheck", run, "--tls-path", reader), "needs the role operator")
    one_line(gated.probe("delete", run, "--tls-path", trainer), "needs the role admin")
    assert gated.probe("delete", run).returncode == 0
    assert run not in gated.probe("runs").stdout


def test_a_certificate_that_is_revoked_or_expires_ends_its_open_stream_and_nothing_is_lost(
    tmp_path,
):
    with LocalServer(tmp_path, QUIET) as server:
        start, stop = tmp_path / "start", tmp_path / "stop"
        folders = {"revoked": server.add_client("node", "trainer"), "expired": tmp_path / "brief"}
        running = {
            run: jobs.Job(
                None,
                trains_until,
                stop,
                with_section(server.config(run), {"tls_path": str(folder)}),
                start,
            )
            for run, folder in folders.items()
        }
        authority = pki.Authority(server.certs)
        authority.issue(folders["expired"] / "client", "/CN=brief", life=(-60, 8))
        start.touch()
        wait_for(lambda: all(stored(server, run) for run in running))
        server.probe("certs", server.certs, "--revoke", "node")
        for run, job in running.items():
            wait_for(lambda run=run, job=job: re.search(f"refused by .*: it .*{run}", job.stderr()))
        assert {e["cause"] for e in server.events("calls_ended")} == set(running)
        assert json.loads(server.probe("status", "--json").stdout)["clients"] == []
        assert 'warning: the certificate "brief" expires on' in running["expired"].stderr()

        for folder in folders.values():
            authority.issue(folder / "client", "/CN=renewed")
        stop.touch()
        for run, job in running.items():
            assert job.finish().value == stored(server, run)


def test_a_client_leaves_a_server_that_its_own_list_comes_to_name(gated, tmp_path, run):
    folder = pki.Authority(gated.certs).issue(tmp_path / "client", "/CN=wary")
    config = with_section(
        gated.config(run, exit_wait_seconds=1, spool_bytes=0), {"tls_path": str(folder)}
    )
    job = jobs.Job(config, trains_until, tmp_path / "stop")
    wait_for(lambda: stored(gated, run))
    revoking = pki.Authority(gated.certs).revocation_list(gated.certs / "server.crt")
    (folder / "crl.pem").write_text(revoking)
    wait_for(lambda: "is not accepted: it has been revoked" in job.stderr())
    one_line(gated.probe("runs", "--tls-path", folder), "server's certificate", "has been revoked")
    (folder / "crl.pem").unlink()
    wait_for(lambda: "every peer is refused" in job.stderr())
    assert json.loads(gated.probe("status", "--json").stdout)["clients"] == []
    (tmp_path / "stop").touch()
    job.finish()


def test_certs_refuses_what_it_cannot_do(gated, tmp_path):
    def certs(*flags, folder=gated.certs):
        return subprocess.run(
            ["probe", "certs", folder, *flags], capture_output=True, text=True, check=False
        )

    one_line(certs("--add", "x"), "--role")
    one_line(certs("--add", "x", "--role", "boss"), "trainer, reader")
    one_line(certs("--add", "../x", "--role", "reader"), "letters, digits")
    one_line(certs("--add", "ca.key", "--role", "reader"), "exists already")
    one_line(certs("--revoke", "cafe"), "no serial number")
    one_line(certs("--revoke", "ca"), "is the authority")
    one_line(certs("--revoke", foreign(gated, tmp_path)), "was not issued by")
    one_line(certs("--renew", "admin", folder=tmp_path), "ca.key is missing")
    assert (gated.add_client("private", "reader") / "client.key").stat().st_mode & 0o777 == 0o600

"""Training hosts can only upload, and the log names whoever asks for more."""

import json
import shutil
import subprocess

import pytest

from tests.e2e.helpers import numbered_calls, one_line, with_section
from tests.e2e.server.test_servers import as_rank
from trials import jobs
from trials.local_server import LocalGroup, LocalServer

QUIET = ("--workers", "1", "--log-format", "json")


@pytest.fixture(scope="module")
def logging(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("logging"), QUIET) as server:
        yield server


def serial_of(certificate):
    command = ["openssl", "x509", "-noout", "-serial", "-in", certificate]
    return subprocess.check_output(command, text=True).strip().removeprefix("serial=")


def requests(server, run, event="requested"):
    return [line for line in server.events(event) if line["run"] == run]


def test_the_folder_for_training_hosts_uploads_and_does_nothing_else(logging, run, tmp_path):
    folder = shutil.copytree(logging.certs / "training-host", tmp_path / "given")
    assert {file.name for file in folder.iterdir()} == {"ca.crt", "client.crt", "client.key"}
    jobs.run(with_section(logging.config(run), {"tls_path": str(folder)}), numbered_calls, 1, 1)
    assert run in logging.probe("runs").stdout
    for command in (["runs"], ["find", run], ["recheck", run], ["delete", run]):
        one_line(logging.probe(*command, "--tls-path", folder), "has only trainer")
    assert requests(logging, run) == []


def test_renewing_gives_an_older_set_its_folder_for_training_hosts(logging):
    folder = logging.certs / "training-host"
    shutil.rmtree(folder)
    assert logging.probe("certs", logging.certs, "--renew", "training-host").returncode == 0
    one_line(logging.probe("runs", "--tls-path", folder), "has only trainer")


def test_each_change_is_logged_with_the_certificate_that_asked(logging, run, tmp_path):
    jobs.run(logging.config(run), numbered_calls, 1, 1)
    ann = logging.add_client("ann", "admin")
    policy, file = tmp_path / "policy.json", tmp_path / "run.probe"
    policy.write_text(json.dumps({"verdicts": [{"op": "gelu", "accept": "known"}]}))
    for command in (
        ["results", run],
        ["export", run, "--file", file],
        ["recheck", run, "--config", policy],
        ["capture", run, "off"],
        ["delete", run],
        ["import", file],
        ["backup", tmp_path / "backup"],
    ):
        logging.probe(*command, "--tls-path", ann)
    lines = requests(logging, run) + requests(logging, "")
    assert [line["action"] for line in lines] == [
        "recheck",
        "order",
        "deletion",
        "import",
        "backup",
    ]
    assert {(line["certificate"], line["serial"], line["tls"]) for line in lines} == {
        ("ann", serial_of(ann / "client.crt"), "yes")
    }
    assert json.loads(lines[0]["request"])["policy"]["rules"] == [{"op": "gelu", "accept": "known"}]
    assert (
        lines[0]["job"]
        == json.loads(logging.probe("runs", "--json").stdout.splitlines()[-1])["job"]
    )
    assert "token" not in lines[3]["request"]
    # The job had ended, so no rank could take the order.
    (failed,) = requests(logging, run, "request_failed")
    assert (failed["action"], failed["certificate"]) == ("order", "ann")


def test_without_tls_the_log_says_so_and_a_name_cannot_forge_a_line(tmp_path):
    with LocalServer(tmp_path, ("--workers", "0", "--tls-path", "")) as server:
        flags = ["-plaintext", "-d", json.dumps({"run": "a\nb"})]
        server.grpcurl(tmp_path, "probe.v1.AdminService/DeleteRun", flags=flags)
        (line,) = (line for line in server.log.read_text().split("\n") if "event=requested" in line)
    assert r'deletion for the run "a\x0ab" requested by a client without TLS at ' in line
    assert "tls=no" in line and "127.0.0.1" in line


def test_every_server_of_a_group_that_holds_the_run_names_who_asked(run, tmp_path):
    with LocalGroup(tmp_path, 2, QUIET) as pair:
        for rank in range(2):
            jobs.run(pair.config(run), as_rank, rank, numbered_calls, 1, 1)
        bob = pair[0].add_client("bob", "admin")
        for command in ("results", "recheck", "delete"):
            pair[0].probe(command, run, "--tls-path", bob)
        asked, other = (
            [(line["action"], line["certificate"], line["on_behalf_of"]) for line in lines]
            for lines in (requests(server, run) for server in pair.servers)
        )
    named = f'"bob" (serial {serial_of(bob / "client.crt")})'
    assert asked == [("recheck", "bob", ""), ("deletion", "bob", "")]
    assert other == [("recheck", "probe server", named), ("deletion", "probe server", named)]

"""Bad input gets one line that names the cause."""

import json
import shutil
import socket
import subprocess

import pytest

from probe import ConfigError, PrecisionDebugger
from tests.e2e.capture.test_selection import five_steps
from tests.e2e.delivery.test_delivery import numbered_calls
from tests.e2e.dumps import SAMPLES, Dump, probe
from tests.e2e.helpers import one_line
from trials import jobs
from trials.local_server import LocalServer


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)


def serve(tmp_path, *flags):
    return call("probe-server", "--data", tmp_path / "data", "--port", "0", *flags)


def construct(path):
    with pytest.raises(ConfigError) as error:
        PrecisionDebugger(path)
    return str(error.value)


def edited(path, change):
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config, indent=1))
    return path


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda c: c["tensor"].update(port="59208"),
            ':7: "tensor.port" must be an integer from 1 to 65535, not "59208"',
        ),
        (lambda c: c.update(step=3), '"step" must be a list of integers and ranges'),
        (lambda c: c.update(task="tensors"), '"task" must be one of statistics, tensor'),
        (lambda c: c["tensor"].update(hots=c["tensor"].pop("host")), 'did you mean "host"?'),
        (lambda c: c["tensor"].update(tls_path="nowhere"), "nowhere/ca.crt is missing"),
    ],
)
def test_bad_config_raises_from_the_constructor(server, change, words):
    message = jobs.run(None, construct, edited(server.config("bad"), change)).value
    assert words in message
    assert "\n" not in message


def test_misspelt_key_warns_with_the_nearest(server, run):
    stderr = jobs.run(server.config(run, stpe=[0]), numbered_calls, 1, 1).stderr
    assert '"stpe" is not a known key and is ignored; did you mean "step"?' in stderr


@pytest.fixture
def foreign(tmp_path):
    subprocess.run(["probe", "certs", tmp_path / "foreign"], check=True, capture_output=True)
    return tmp_path / "foreign"


@pytest.mark.parametrize(
    ("replaced", "words"),
    [
        (["server.key"], ["server.key does not match the certificate"]),
        (["server.key", "server.crt"], ["server.crt is not valid under", "another authority"]),
    ],
)
def test_server_refuses_mismatched_certificates(server, tmp_path, foreign, replaced, words):
    certs = shutil.copytree(server.certs, tmp_path / "mixed")
    for name in replaced:
        shutil.copy(foreign / name, certs)
    one_line(serve(tmp_path, "--tls-path", certs), *words)


def test_server_needs_certificates_unless_told_to_go_without(tmp_path):
    one_line(serve(tmp_path, "--tls-path", tmp_path), "ca.crt is missing", "probe certs")
    assert not (tmp_path / "data").exists()


def test_port_or_store_in_use(server, tmp_path):
    tls = ("--tls-path", server.certs)
    one_line(
        call("probe-server", "--data", tmp_path, "--port", str(server.port), *tls),
        "the port is in use",
    )
    one_line(
        call("probe-server", "--data", server.store, "--port", "0", *tls),
        "in use by another probe-server",
    )
    assert server.probe("runs").returncode == 0


def test_server_config_and_bench_device_are_checked_at_the_start(tmp_path):
    config = tmp_path / "run_ut.json"
    config.write_text('{"task": "run_ut",\n "run_ut": {"white_list": "conv2d"}}')
    one_line(
        serve(tmp_path, "--config", config), ':2: "run_ut.white_list" must be a list of strings'
    )
    one_line(
        serve(tmp_path, "--tls-path", "", "--bench-device", "abacus"),
        'cannot use the bench device "abacus"',
    )


def test_a_client_of_another_authority_is_refused_and_training_goes_on(server, foreign, run):
    one_line(
        call("probe", "--server", server.address, "--tls-path", foreign, "runs"),
        "was not issued by the ca.crt",
    )
    one_line(call("probe", "--server", server.address, "--tls-path", "", "runs"), "may need TLS")
    # This one trusts the server, which does not trust it.
    with (foreign / "ca.crt").open("a") as bundle:
        bundle.write((server.certs / "ca.crt").read_text())
    config = edited(
        server.config(run, exit_wait_seconds=1), lambda c: c["tensor"].update(tls_path=str(foreign))
    )
    done = jobs.run(config, numbered_calls, 1, 1)
    assert done.value == "trained"
    assert "not trust the client certificate" in done.stderr
    assert "there is no run" in server.probe("results", run).stderr


def test_a_name_that_the_certificate_lacks(tmp_path):
    with LocalServer(tmp_path, host="127.0.0.2") as server:
        one_line(server.probe("runs"), "certificate is not for that name", "--host")


def test_cli_says_why_it_cannot_tell(server, run):
    jobs.run(server.config(run), numbered_calls, 1, 1)
    one_line(server.probe("results", run + "x"), "there is no run", f'did you mean "{run}"')
    one_line(server.probe("results", run, "--verdict", "failed"), "--verdict", "fail, warn")
    one_line(server.probe("results", run, "--rank", "-1"), "--rank")
    one_line(server.probe("show", run, "0:0:99"), "no call 0:0:99")
    one_line(server.probe("show", run, "Torch.nothing.0.forward"), "no call")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        one_line(
            call("probe", "runs", "--server", address, "--tls-path", server.certs),
            "connection refused",
        )


def test_certs_are_private_and_never_replaced(foreign):
    def files():
        return {path: path.read_bytes() for path in foreign.rglob("*") if path.is_file()}

    before = files()
    one_line(call("probe", "certs", foreign), "exists already")
    assert files() == before
    assert {path.stat().st_mode & 0o777 for path in foreign.rglob("*.key")} == {0o600}
    one_line(call("probe", "certs", foreign / "new", "--host", "a,DNS:b"), "neither a host name")


def test_a_wildcard_gets_a_warning_just_if_clients_would_refuse_it(tmp_path):
    domains = {"pods": False, "a_b.svc": False, "a-.svc": False, "a-b.svc": True, "a.b.c": True}
    hosts = [f"--host=*.{domain}" for domain in domains]
    said = call("probe", "certs", tmp_path / "certs", *hosts).stderr
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        for domain, usable in domains.items():
            asked = server.probe("--tls-server-name", f"probe-0.{domain}", "runs")
            assert (asked.returncode == 0) == (f'"*.{domain}"' not in said) == usable, domain


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_from_windows_in_an_odd_folder_acts_as_a_clean_one(tmp_path, encoding):
    folder = tmp_path / "我的 实验"
    folder.mkdir()
    text = json.dumps(
        {"dump_path": str(folder / "结 果"), "step": [1]}, ensure_ascii=False, indent=1
    )
    (folder / "配置 1.json").write_text(text, encoding, newline="\r\n")
    assert "warning" not in jobs.run(folder / "配置 1.json", five_steps).stderr
    dump = Dump(folder / "结 果")
    assert (dump.steps(), dump.names(1)) == ([1], ["Tensor.exp.0.forward"])


def test_a_dump_path_that_cannot_be_a_folder_raises_from_the_constructor(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"dump_path": str(config / "dump")}))
    assert "Not a directory" in jobs.run(None, construct, config).value


def test_an_empty_name_in_the_servers_black_list_is_refused(tmp_path):
    (tmp_path / "server.json").write_text('{"run_ut": {"black_list": [""]}}')
    one_line(serve(tmp_path, "--config", tmp_path / "server.json"), "black_list", "empty name")


def test_the_server_does_not_start_with_a_verdicts_entry_that_it_does_not_understand(tmp_path):
    (tmp_path / "server.json").write_text('{"verdicts": [{"operator": "gelu", "accept": "known"}]}')
    one_line(serve(tmp_path, "--config", tmp_path / "server.json"), "operator", "not a known key")


def test_a_huge_config_or_mapping_is_refused_without_being_read(tmp_path):
    huge, repeating = tmp_path / "huge", tmp_path / "repeating.yaml"
    with huge.open("wb") as file:
        file.truncate(1 << 40)
    aliases = "".join(f"Class{i}: *children\n" for i in range(100))
    repeating.write_text(f"First: &children\n  child: {'x' * 100_000}\n{aliases}")
    dump = SAMPLES / "8.1.1"
    for command in (
        ["exec", "--config", huge, "--", "true"],
        ["doctor", huge],
        ["compare", "-i", huge],
        ["compare", dump, dump, "-dm", huge],
        ["compare", dump, dump, "-lm", huge],
        ["compare", dump, dump, "-lm", repeating],
    ):
        one_line(probe(*command), "larger than 8 MiB")

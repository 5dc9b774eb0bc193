"""The log, the metrics, `probe status`, `probe doctor` and a graceful stop."""

import json
import re
import socket
import subprocess
import urllib.request

import pytest

from tests.e2e import pki
from tests.e2e.cli.test_bad_input import call, serve
from tests.e2e.helpers import one_line, wait_for, with_section
from tests.e2e.server.test_access import QUIET, stored, trains_until
from trials import jobs
from trials.local_server import LocalServer

ODD_NAME = 'run "x" \\ 训练'


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("watched"), (*QUIET, "--metrics-port", "0")) as server:
        yield server


def metrics(server):
    (event,) = server.events("metrics")
    assert event["address"].startswith("127.0.0.1:")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{event['address']}/metrics") as answer:
        lines = [line for line in answer.read().decode().splitlines() if line.startswith("probe_")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def doctor(*arguments):
    """Returns the steps that did not go well."""
    done = call("probe", "doctor", "--json", *arguments)
    steps = [json.loads(line) for line in done.stdout.splitlines()]
    failed = {step["step"]: step["detail"] for step in steps if step["result"] == "fail"}
    assert (done.returncode, done.stderr) == (1 if failed else 0, "")
    return failed


def test_status_metrics_and_log_tell_of_a_running_job(watched, tmp_path):
    job = jobs.Job(watched.config(ODD_NAME), trains_until, tmp_path / "stop")
    wait_for(lambda: stored(watched, ODD_NAME))
    status = json.loads(watched.probe("status", "--json").stdout)
    assert status["clients"] == [
        {"run": ODD_NAME, "rank": 0, "attempt": 0, "host": socket.gethostname()}
    ]
    assert status["workers"] == {"running": 0, "wanted": 0}
    assert status["disk"]["used_bytes"] > 0
    assert [(c["name"], c["open_calls"]) for c in status["callers"]] == [("probe client", 2)]
    assert f'run "{ODD_NAME}": 1 rank on' in watched.probe("status").stdout
    assert metrics(watched)["probe_clients"] == 1
    # The stream outlives several of the server's looks at its certificate.
    wait_for(lambda: stored(watched, ODD_NAME) > 25)
    (tmp_path / "stop").touch()
    calls = job.finish().value

    watched.probe("runs", "--tls-path", watched.add_client("node", "trainer"))
    wait_for(lambda: metrics(watched)["probe_clients"] == 0)
    now = metrics(watched)
    assert now["probe_backlog_calls"] == calls <= now["probe_received_records_total"]
    assert json.loads(watched.probe("status", "--json").stdout)["backlog"] == calls
    assert now['probe_refused_rpcs_total{cause="wrong_role"}'] >= 1
    assert now['probe_rpcs_total{method="/probe.v1.QueryService/ListRuns",code="OK"}'] >= 1
    expires = now['probe_tls_expiry_time_seconds{kind="certificate"}']
    assert round((expires - now["probe_start_time_seconds"]) / 86400) == 825
    assert not any("训练" in name for name in now)

    assert all({"time", "level", "event", "message"} <= set(event) for event in watched.events())
    assert [e["rank"] for e in watched.events("upload_started") if e["run"] == ODD_NAME] == [0]


def test_status_counts_workers_and_the_log_is_text_by_default(server):
    wait_for(lambda: re.search(r"workers +(\d+) of \1 running", server.probe("status").stdout))
    line = r"\d{4}-\d\d-\d\dT[\d:.]+Z info probe-server: listening on \S+ .*\| event=listening"
    assert re.search(line, server.log.read_text())
    assert "event=metrics" not in server.log.read_text()


def test_a_metrics_port_that_is_taken(watched, tmp_path):
    one_line(
        serve(tmp_path, "--tls-path", "", "--metrics-port", str(watched.port)), "metrics", "in use"
    )


def test_doctor_passes_a_good_job_and_leaves_no_run(watched):
    before = watched.probe("runs").stdout
    trainer = {"tls_path": str(watched.add_client("well", "trainer"))}
    done = call("probe", "doctor", with_section(watched.config("examined"), trainer))
    assert done.returncode == 0
    passed = re.findall(r"^ok +(\w+)", done.stdout, re.MULTILINE)
    assert " ".join(passed) == "config files lookup port tls name access clock protocol store role"
    assert watched.probe("doctor").returncode == 0
    assert watched.probe("runs").stdout == before


def test_doctor_names_the_step_that_fails(watched, tmp_path):
    def check(step, words, **section):
        section = {key: value if key == "port" else str(value) for key, value in section.items()}
        failed = doctor(
            "--wait",
            "3" if "nothing" in words else "60",
            with_section(watched.config("ill"), section),
        )
        assert list(failed) == [step]
        assert words in failed[step]

    authority = pki.Authority(watched.certs)
    check("config", "must be an integer", port="1")
    check("files", "ca.crt is missing", tls_path=tmp_path)
    check(
        "files",
        "the clock that checked it",
        tls_path=authority.issue(tmp_path / "early/client", "/CN=a", life=(900, 990)),
    )
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        check("port", "connection refused", port=mute.getsockname()[1])
        mute.listen()
        check("tls", "nothing answered", port=mute.getsockname()[1])
    check("tls", "may need TLS", tls_path="")
    other = pki.Authority(tmp_path / "other")
    check("tls", "not issued by the ca.crt", tls_path=other.issue(other.folder / "client", "/CN=b"))
    check("name", "but for localhost, 127.0.0.1", tls_server_name="bench")
    check("role", "needs the role trainer", tls_path=watched.add_client("ann", "reader"))
    gone = watched.add_client("gone", "trainer")
    watched.probe("certs", watched.certs, "--revoke", "gone")
    wait_for(lambda: watched.events("tls_reloaded"))
    check("access", "has been revoked", tls_path=gone)
    one_line(call("probe", "doctor", tmp_path / "none.json"), "No such file")


def test_doctor_on_a_host_with_no_network(watched):
    if subprocess.run(["unshare", "-rn", "true"], check=False).returncode != 0:
        pytest.skip("the system forbids network namespaces")
    for host, step in [("bench.invalid", "lookup"), ("127.0.0.1", "port")]:
        config = with_section(watched.config("cut-off"), {"host": host})
        assert re.search(
            f"^fail +{step}", call("unshare", "-rn", "probe", "doctor", config).stdout, re.MULTILINE
        )


def test_doctor_and_status_see_a_full_store_and_a_plaintext_server(tmp_path):
    with LocalServer(tmp_path, (*QUIET, "--tls-path", "", "--min-free", "1000TiB")) as server:
        assert list(doctor("--server", server.address, "--tls-path", "")) == ["store"]
        assert "speaks plaintext" in doctor(server.config("x"))["tls"]
        status = json.loads(server.probe("status", "--json", "--tls-path", "").stdout)
        assert (status["disk"]["full"], status["tls"]) == (True, False)


def test_doctor_checks_a_folder_where_there_is_no_server(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"dump_path": str(tmp_path / "dump")}))
    assert doctor(config) == {}
    config.write_text(json.dumps({"task": "tensor", "tensor": {"nfs_path": str(config / "x")}}))
    assert "Not a directory" in doctor(config)["folder"]


def test_sigterm_gives_an_open_stream_a_last_acknowledgement_and_a_clean_end(tmp_path):
    hello = {"hello": {"protocol_version": 3, "run": "last", "token": "A" * 22 + "=="}}
    gap = {"position": 7, "gap": {"calls": 1, "reason": "REASON_QUEUE_FULL"}}
    with LocalServer(tmp_path, (*QUIET, "--stop-seconds", "100")) as server:
        job = jobs.Job(server.config("goes-on"), trains_until, tmp_path / "stop")
        command = server.grpcurl_command(
            server.certs, "probe.v1.IngestService/Upload", flags=["-d", "@"]
        )
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as quiet:
            # It asks for no acknowledgement until the server is stopping.
            print(
                json.dumps(hello),
                json.dumps({"batch": {"entries": [gap]}}),
                file=quiet.stdin,
                flush=True,
            )
            wait_for(
                lambda: (
                    '"lost":1' in server.probe("runs", "--json").stdout
                    and stored(server, "goes-on")
                )
            )
            server.process.terminate()
            wait_for(lambda: "the server is stopping" in job.stderr())
            assert server.process.poll() is None
            out, error = quiet.communicate(2 * json.dumps({"batch": {"acknowledge": True}}))
        assert server.stop() == 0
        assert '"durable_position": "7"' in out
        assert "the server is stopping" in error
        assert [event["event"] for event in server.events()][-1] == "stopped"
        server.start()
        (tmp_path / "stop").touch()
        assert job.finish().value == stored(server, "goes-on")


def test_sigterm_says_not_serving_and_waits_no_longer_than_its_deadline(tmp_path):
    with LocalServer(tmp_path, (*QUIET, "--stop-seconds", "1")) as server:
        command = server.grpcurl_command(server.certs, "grpc.health.v1.Health/Watch")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
            while "SERVING" not in (line := watch.stdout.readline()):
                assert line
            assert server.stop() == 0
            assert "NOT_SERVING" in watch.stdout.read()


def test_doctor_checks_a_monitors_file_and_still_knows_a_misplaced_host(watched, tmp_path):
    def check(encoding="utf-8", **keys):
        place = {"host": watched.host, "port": watched.port, "tls_path": str(watched.certs)}
        (tmp_path / "c.json").write_text(json.dumps(place | keys), encoding)
        return doctor(tmp_path / "c.json")

    assert check(wg_distribution=True) == check("utf-16", wg_distribution=True) == {}
    assert list(check(wg_distribution=True, tls_path=str(tmp_path))) == ["files"]
    assert "ndigits" in check(wg_distribution=True, ndigits=0)["config"]
    assert "to send readings" in check(wg_distribution=True, host="")["config"]
    assert 'under "tensor"' in check(task="tensor", format="api")["config"]
    assert 'under "statistics"' in check()["config"]


def test_health_waits_for_a_server_that_is_starting(tmp_path):
    with LocalServer(tmp_path, QUIET) as server:
        server.stop()
        with subprocess.Popen(server.command("health", "--wait", "60")) as waiting:
            one_line(server.probe("health"), "connection refused")
            one_line(server.probe("health", "--wait", "1"), "connection refused")
            assert waiting.poll() is None
            server.start()
        assert waiting.returncode == 0


def test_a_number_that_is_too_small_is_refused_in_plain_words():
    for command in ("results", "alerts", "find"):
        one_line(call("probe", command, "run", "--limit", "0"), '1 or more, not "0"')
    one_line(call("probe", "diff", "a", "b", "--atol=-1"), '0 or more, not "-1"')

"""The page's server, its guards, and the states that every view shares."""

import http.client
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.e2e.helpers import one_line
from trials.local_server import LocalServer
from trials.page import LocalPage

DUMPS = Path(__file__).parents[1] / "data/dumps"


@pytest.fixture(scope="module")
def dumps():
    with LocalPage(["probe", "ui", DUMPS]) as running:
        yield running


def fetch(ui, path="/api/runs", method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", ui.port)
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:80"},
        {"Host": "127.0.0.1:80@rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"},
    ],
)
def test_other_sites_are_refused(dumps, headers):
    answer = fetch(dumps, **headers)
    assert answer.status == 403
    assert "8.1.1" not in answer.text


def test_a_tunnel_on_another_port_and_a_link_from_elsewhere_work(dumps):
    assert "8.1.1" in fetch(dumps, Host="localhost:9", Origin="http://localhost:9").text
    assert fetch(dumps, "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/runs", "/../etc/passwd"])
def test_no_answer_may_be_framed_or_shared(dumps, path):
    answer = fetch(dumps, path)
    assert answer.status == (404 if "etc" in path else 200)
    policy = answer.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert answer.getheader("Cross-Origin-Resource-Policy") == "same-origin"
    assert answer.getheader("Access-Control-Allow-Origin") is None
    assert fetch(dumps, path, "POST").status == 405


def test_bad_arguments_are_named(dumps, tmp_path):
    def ui(*words):
        command = ["probe", "ui", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)

    one_line(ui(DUMPS, "--port", dumps.port), str(dumps.port), "in use")
    one_line(ui(tmp_path), str(tmp_path))


@pytest.mark.refusals
def test_empty_and_disconnected_states_clear_by_themselves(page, tmp_path):
    banner = page.locator("#banner")
    with LocalServer(tmp_path, ["--workers", "0"]) as server, LocalPage(server.command("ui")) as ui:
        page.goto(ui.address)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        server.stop()
        expect(banner).to_contain_text(f"Disconnected. Cannot reach the server at {server.address}")
        assert ui.stop() == 0
        expect(banner).to_contain_text("Probe ui does not answer", ignore_case=True)
        server.start()
        assert server.probe("import", DUMPS / "8.1.1", "--run", "late").returncode == 0
        ui.start()
        expect(page.get_by_role("link", name="late")).to_be_visible()
        expect(banner).to_be_empty()

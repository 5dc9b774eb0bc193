"""The page's server, its guards, and the states that every view shares."""

import http.client
import re
import signal
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.e2e.helpers import one_line
from trials.local_server import LocalServer
from trials.page import LocalPage

DUMPS = Path(__file__).parents[2] / "data/dumps"


@pytest.fixture(scope="module")
def dumps():
    with LocalPage(["probe", "ui", DUMPS]) as running:
        yield running


def fetch(ui, path="/api/runs", method="GET", secret=True, **headers):
    if secret:
        headers["Authorization"] = f"Bearer {ui.token}"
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


@pytest.mark.parametrize(
    "path",
    ["/", "/main.js", "/api/about", "/api/runs", "/api/repro?run=x&id=0:0:1", "/%61pi/runs", "/no"],
)
def test_a_request_without_the_secret_is_refused(dumps, path):
    joined = f"{path}{'&' if '?' in path else '?'}token="
    other = dumps.token[:-1] + ("0" if dumps.token[-1] != "0" else "1")
    for asked, headers in [
        (path, {}),
        (joined, {}),
        (joined + other, {}),
        (joined + dumps.token[:-1], {}),
        (path, {"Authorization": f"Bearer {other}"}),
        (path, {"Authorization": "Bearer "}),
        (path, {"Cookie": f"token={dumps.token}"}),
    ]:
        answer = fetch(dumps, asked, secret=False, **headers)
        assert (answer.status, "address that `probe ui` printed" in answer.text) == (401, True)


@pytest.mark.parametrize("use", ["document", "script", "style", "image"])
def test_without_the_secret_a_browser_gets_only_the_pages_own_files(dumps, use):
    for path, status in [("/", 200), ("/api/runs", 401), ("/%61pi/runs", 401), ("//api/runs", 404)]:
        answer = fetch(dumps, path, secret=False, Sec_Fetch_Dest=use)
        assert (answer.status, "8.1.1" in answer.text) == (status, False)


def test_a_script_gives_the_secret_as_a_parameter_or_a_header(dumps):
    for answer in fetch(dumps), fetch(dumps, f"/api/runs?token={dumps.token}", secret=False):
        assert "8.1.1" in answer.text
        assert answer.getheader("Set-Cookie") is None


@pytest.mark.refusals
def test_a_link_has_no_secret_and_opens_in_anothers_own_session(page, chromium, dumps):
    heading = re.compile("A dump of")
    page.goto(dumps.address)
    page.get_by_role("link", name=str(DUMPS / "8.1.1"), exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    shared = page.url
    assert dumps.token not in shared + page.content()
    assert page.context.cookies() == []
    # A bookmark with an earlier start's secret does not displace the present one.
    page.goto(shared.replace("/#", f"/?token={'0' * 32}#"))
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)

    with LocalPage(["probe", "ui", DUMPS]) as theirs, chromium.new_context() as browser:
        assert theirs.token != dumps.token
        tab = browser.new_page()
        tab.goto(theirs.address)
        expect(tab.get_by_role("heading", level=1)).to_have_text("Runs")
        tab.goto(shared)  # The secret of another port is not sent here.
        expect(tab.get_by_role("heading", level=1)).to_have_text("This page needs its secret")
        tab.get_by_label("Address or token").fill(theirs.address)
        tab.get_by_role("button", name="Open").click()
        expect(tab.get_by_text("not accepted")).to_be_visible()
        own = browser.new_page()
        own.goto(shared.replace(dumps.root, theirs.root))
        expect(own.get_by_role("heading", level=1)).to_have_text(heading)
        tab.get_by_label("Address or token").fill(dumps.address)
        tab.get_by_role("button", name="Open").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text(heading)


def test_a_reload_before_the_first_answer_keeps_the_secret(page, dumps):
    page.route("**/api/about", lambda _: None, times=1)  # It is never answered.
    with page.expect_request("**/api/about"):
        page.goto(dumps.address)
    assert dumps.token not in page.url
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs", timeout=20_000)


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
        expect(banner).to_contain_text("started again, with a new secret")
        page.context.new_page().goto(ui.address)
        expect(page.get_by_role("link", name="late")).to_be_visible()
        expect(banner).to_be_empty()


@pytest.mark.slow
@pytest.mark.refusals
def test_a_frozen_server_is_named_and_a_stopped_one_leaves_the_dumps_listed(page, tmp_path):
    banner = page.locator("#banner")
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        assert server.probe("import", DUMPS / "8.1.1", "--run", "kept").returncode == 0
        with LocalPage(server.command("ui", DUMPS, "kept")) as ui:
            page.goto(ui.address)
            expect(page.get_by_role("link", name="kept")).to_be_visible()
            server.process.send_signal(signal.SIGSTOP)
            try:
                expect(banner).to_contain_text(f"The server at {server.address} does not answer")
            finally:
                server.process.send_signal(signal.SIGCONT)
            expect(banner).to_be_empty()
            server.stop()
            page.reload()
            expect(page.get_by_role("link", name=str(DUMPS / "8.1.1"), exact=True)).to_be_visible()
            expect(banner).to_contain_text("running there? Trying again")

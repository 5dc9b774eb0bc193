"""Fixtures for tests of the page. conftest.py offers them to every test."""

import pytest

from trials.page import LocalPage, launch_chromium


@pytest.fixture(scope="session")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def ui(server):
    """`probe ui` on the shared server. For folders, use `LocalPage(["probe", "ui", path])`."""
    with LocalPage(server.command("ui")) as running:
        yield running


@pytest.fixture
def page(chromium, request):
    """A tab. The test fails if it logs an error, or asks anything of another origin.

    A test that provokes refusals, which Chromium logs, is marked `refusals`.
    """
    context = chromium.new_context(viewport={"width": 1360, "height": 860})
    tab = context.new_page()
    complaints = []
    expected = ("Failed to load resource",) if request.node.get_closest_marker("refusals") else ()

    def on_console(message):
        if message.type == "error" and not message.text.startswith(expected):
            complaints.append(f"{message.text} ({message.location['url']})")

    def on_request(asked):
        origin = "/".join(asked.url.split("/")[:3]) + "/"
        if not asked.is_navigation_request() and not asked.frame.url.startswith(origin):
            complaints.append(f"asked for {asked.url}")

    tab.on("console", on_console)
    tab.on("request", on_request)
    tab.on("pageerror", lambda error: complaints.append(str(error)))
    tab.on("dialog", lambda dialog: (complaints.append("a script ran"), dialog.dismiss()))
    yield tab
    context.close()
    assert complaints == []

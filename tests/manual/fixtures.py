import os
import socket

import pytest

from tests.manual.hosts import Host
from tests.manual.pages import ROOT, Page
from tests.network import Network


@pytest.fixture
def doc(request):
    """The page that the test is marked with. The test must take every piece of it."""
    opened = Page(request.node.get_closest_marker("doc").args[0])
    failures = request.session.testsfailed
    yield opened
    assert opened.left == [] or request.session.testsfailed > failures


@pytest.fixture
def new_host(request, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("hosts of their own need root")
    page, hosts = request.getfixturevalue("doc"), []
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "dev").write_text(f"#!/bin/sh\nexec '{ROOT}/dev' \"$@\"\n")
    (tmp_path / "dev").chmod(0o755)
    with Network() as network:

        def make(*names):
            hosts.append(Host(page, network.connect(), tmp_path, names))
            return hosts[-1]

        yield make
        for host in hosts:
            while host.started:
                host.stop()


@pytest.fixture
def host(new_host):
    return new_host("bench", "bench.example.com")

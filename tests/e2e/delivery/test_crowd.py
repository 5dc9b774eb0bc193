"""256 ranks at once. benchmarks/crowd.py has the figures, under a heavier load."""

import json

import pytest

from benchmarks import crowd, servers
from trials.local_server import LocalServer


@pytest.mark.parametrize("mib", [1, pytest.param(16, marks=pytest.mark.slow)])
def test_all_ranks_are_stored_in_bounded_memory_while_queries_answer(tmp_path, mib):
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        done = crowd.gather(server, "crowd", ranks=256, calls=4 * mib, tensor_bytes=256 << 10)
        (run,) = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
        memory = servers.server_mib(server)
    assert (run["ranks"], run["calls"], run["lost"]) == (256, 256 * 4 * mib, 0)
    assert len(done.seconds) == 256
    assert done.query_seconds
    assert memory < 2048  # Twice --upload-mib, the ceiling that docs/protocol.md states.
    assert "refused" not in server.log.read_text()

"""Many ranks at once."""

import concurrent.futures
import dataclasses
import json
import statistics
from collections.abc import Iterator

from benchmarks import servers
from benchmarks.harness import MIB, Options, Row, at_most, benchmark
from trials.local_server import LocalServer

RANKS = 256
LOADS = {
    "tensors": {"calls": 16, "tensor_bytes": MIB},
    "statistics": {"calls": 20_000},
}


@dataclasses.dataclass
class Crowd:
    # Of each rank: the seconds until it was done, and the most between two acknowledgements.
    seconds: list[float]
    longest_waits: list[float]
    # Of each summary that was asked for meanwhile.
    query_seconds: list[float]


def gather(server: LocalServer, run: str, **flags: int) -> Crowd:
    """Has all ranks send as fast as they can, and asks for their summary until they are done."""
    address = (server.address, server.certs)
    queries: list[float] = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        sent = pool.submit(lambda: servers.traffic("send", *address, run=run, each_rank=1, **flags))
        while not concurrent.futures.wait([sent], timeout=0.1).done:
            # The ranks connect in order, and begin together once the last has.
            if queries or f"rank {flags['ranks'] - 1} " in server.log.read_text():
                queries.append(json.loads(servers.traffic("query", *address, run=run))["summary"])
    ranks = [json.loads(line) for line in sent.result().splitlines()]
    return Crowd([r["seconds"] for r in ranks], [r["longest_wait"] for r in ranks], queries)


@benchmark("crowd")
def crowd(options: Options) -> Iterator[Row]:
    """256 ranks, each with a TLS connection of its own, send at once and as fast as they can to a
    server with no workers: 16 distinct tensors of 1 MiB each, and then, to another, 20,000 calls
    with statistics only. Their batches are as a real client's. Summaries are asked for all the
    while. If the ranks are served fairly they end together. One round.
    """
    for name, load in LOADS.items():
        with servers.fresh("--workers", "0") as server:
            done = gather(server, name, ranks=RANKS, **load)
            (run,) = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
            if run["calls"] != RANKS * load["calls"]:
                raise RuntimeError(f"not every call was stored: {run}")
            memory = servers.server_mib(server)
        last = max(done.seconds)
        yield Row(f"{name}: calls a second", [run["calls"] / last])
        middle = statistics.median(done.seconds)
        yield Row(f"{name}: the last rank's time over the median", [last / middle], at_most(1.5))
        yield Row(f"{name}: longest wait for an acknowledgement, s", [max(done.longest_waits)])
        yield Row(f"{name}: a summary meanwhile, ms", [1000 * s for s in done.query_seconds])
        yield Row(f"{name}: server's peak memory, MiB", [memory], at_most(1024))

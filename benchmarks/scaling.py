"""How the server's time and memory grow with what it is given."""

import json
import statistics
from collections.abc import Iterator

from benchmarks import harness, servers
from benchmarks.harness import MIB, Options, Row, at_most, benchmark, ratios

# What is multiplied by ten, and the traffic before that.
SHAPES = {
    "calls": {"calls": 2_000, "tensor_bytes": 1024},
    "ranks": {"ranks": 4, "calls": 500, "tensor_bytes": 1024},
    "tensor_bytes": {"calls": 6, "tensor_bytes": 4 * MIB},
}
MOST_ROUNDS = 3


def _cost(flags: dict[str, int]) -> tuple[float, float]:
    """Seconds and MiB."""
    with servers.fresh() as server:
        sent = servers.send(server, run="scaling", **flags)
        waited = harness.seconds(lambda: servers.wait_until_judged(server, "scaling"))
        if servers.counts(server, "scaling")["passed"] != flags["calls"] * flags.get("ranks", 1):
            raise RuntimeError("not every call was checked")
        return sent + waited, servers.server_mib(server) + servers.worker_mib(server)


@benchmark("scaling")
def scaling(options: Options) -> Iterator[Row]:
    """A new server is sent calls with their tensors, and then another ten times the calls, the
    ranks or the tensors' size. Time runs until the last verdict, and memory is the peak of the
    server plus that of its largest worker. Linear growth is a ratio of 10 at most. At most three
    rounds.
    """
    for key, small in SHAPES.items():
        large = small | {key: 10 * small[key]}
        rounds = [(_cost(large), _cost(small)) for _ in range(min(options.rounds, MOST_ROUNDS))]
        for i, what in enumerate(("time", "memory")):
            growth = ratios([more[i] for more, _ in rounds], [less[i] for _, less in rounds])
            yield Row(f"ten times the {key.replace('_', ' ')}: {what}", growth, at_most(10))


@benchmark("ten-million", by_default=False)
def ten_million(options: Options) -> Iterator[Row]:
    """Four ranks send ten million calls to one run: one in 5,000 has its tensors and is wrong, and
    the rest have statistics only. Once all are judged, the summary and the first page of 100
    failures are asked for, and again after a restart, when nothing is cached. Each may take 200 ms,
    or 100 times an RPC that lists no runs if that is more. The worst of the rounds is shown.
    """
    ranks, calls, wrong_every = 4, 2_500_000, 5_000
    with servers.fresh() as server:
        sent = servers.send(server, run="large", ranks=ranks, calls=calls, wrong_every=wrong_every)
        waited = harness.seconds(lambda: servers.wait_until_judged(server, "large"))
        stored = servers.counts(server, "large", failures=ranks * calls // wrong_every)["calls"]
        yield Row(f"{stored:,} calls: seconds to store and judge", [sent + waited])
        yield Row("MiB stored", [harness.folder_mib(server.store)])
        yield Row("server's peak memory, MiB", [servers.server_mib(server)], at_most(1024))
        for when in ("at once", "after a restart"):
            if when != "at once":
                server.stop()
                server.start()
            lines = servers.traffic(
                "query", server.address, server.certs, run="large", rounds=options.rounds
            )
            rounds = [json.loads(line) for line in lines.splitlines()]
            if any(answer["listed"] != 100 for answer in rounds):
                raise RuntimeError("the page of failures was not full")
            empty = [1000 * answer["empty"] for answer in rounds]
            limit = at_most(max(200, round(100 * statistics.median(empty))))
            for key, what in (("summary", "summary"), ("failures", "first page of failures")):
                worst = max(1000 * answer[key] for answer in rounds)
                yield Row(f"{what}, {when}, ms", [worst], limit, floor=empty)

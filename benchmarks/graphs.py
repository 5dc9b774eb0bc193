"""What the model graph costs: in the page at a million calls, and as a file against msprobe."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import harness, peer
from benchmarks.comparing import timed_comparison, write_long_dump
from benchmarks.harness import Options, Row, at_least, at_most, benchmark
from trials import jobs, variations
from trials.local_server import LocalServer
from trials.page import LocalPage

CALLS = 1_000_000


def _browse(where: str, command: Sequence[str | Path], run: str, rounds: int) -> Iterator[Row]:
    with LocalPage(command) as page:
        answers = []
        seconds = harness.seconds(lambda: answers.append(page.ask("graph", run=run)))
        if answers[0]["nodes"] != CALLS:
            raise RuntimeError(f"the graph is not whole: {answers[0]}")
        place = {"run": run, "open": 1, **answers[0]["place"]}

        def times(route: str, **params: object) -> list[float]:
            ask = harness.timed(lambda: page.ask(route, **place, **params))
            return [1000 * ask() for _ in range(rounds)]

        yield Row(f"{where}: seconds to build", [seconds])
        last_rows = times("graph-rows", offset=CALLS - 200, count=200)
        yield Row(f"{where}: ms for the last 200 rows", last_rows, at_most(100))
        yield Row(f"{where}: ms for a search", times("graph-find", text="gelu.199999."))
        assert page.process is not None
        yield Row(f"{where}: peak MiB", [harness.peak_mib(page.process.pid)], at_most(600))


@benchmark("graph-scaling", by_default=False)
def graph_scaling(options: Options) -> Iterator[Row]:
    """A made-up dump with a million calls in one step is opened in `probe ui`: as a folder, and
    then imported, in a server. Times are those of the page's questions.
    """
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "long")
        write_long_dump(dump, CALLS, tested=False)
        yield from _browse("folder", ["probe", "ui", dump], str(dump), options.rounds)
        with LocalServer(Path(folder), ["--workers", "0"]) as server:
            server.probe("import", dump).check_returncode()
            yield from _browse("server", server.command("ui"), dump.name, options.rounds)


@benchmark("graph")
def graph(options: Options) -> Iterator[Row]:
    """One step of `deep` is dumped twice at level mix, with statistics, and with another epsilon
    in one layer norm. probe and msprobe each write the .vis file of the two, with whole stacks.
    Times are those of the whole commands. msprobe runs once.
    """
    with tempfile.TemporaryDirectory() as folder:
        root, paths = Path(folder), {}
        for side, epsilon in (("npu", 1e-3), ("bench", None)):
            config = {"task": "statistics", "level": "mix", "dump_path": str(root / side)}
            (root / "config.json").write_text(json.dumps(config | {"statistics": {}}))
            change = variations.Variation("deep", steps=1, epsilon=epsilon)
            jobs.run(root / "config.json", variations.train, change)
            paths[f"{side}_path"] = str(root / side / "step0" / "rank")
        given = root / "input.json"
        given.write_text(json.dumps(paths | {"is_print_compare_log": False}))
        command = ("probe", "graph", "-i", given, "-cs", "-o", root / "ours")
        ours = [timed_comparison(1, *command).seconds for _ in range(options.rounds)]
        if not (options.peer and peer.installed()):
            yield Row("seconds", ours, peer="not run")
            return
        theirs = harness.seconds(lambda: peer.graph(given, root / "theirs", "-cs"))
        yield Row("seconds", ours, peer=[theirs])
        yield Row("times as fast as msprobe", [theirs / seconds for seconds in ours], at_least(5))

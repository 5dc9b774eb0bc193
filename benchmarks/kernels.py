"""How fast the kernels go through memory."""

import collections
import json
import subprocess
from collections.abc import Iterator

from benchmarks import harness
from benchmarks.harness import Options, Row, at_least, benchmark

WITH_TARGET = ("statistics, float32, 64 MiB", "statistics, bfloat16, 64 MiB")


@benchmark("kernels")
def kernels(options: Options) -> Iterator[Row]:
    """Each kernel's speed as a share of the speed of just reading the same bytes with the same
    vectors, by the processor time of one thread. Each side of a round is the best of three tries.
    """
    command = [str(harness.native("probe_bench_kernels")), str(options.rounds)]
    shares = collections.defaultdict(list)
    for line in subprocess.check_output(command, text=True).splitlines():
        timing = json.loads(line)
        shares[timing["name"]].append(timing["read_seconds"] / timing["seconds"])
    for name, values in shares.items():
        yield Row(name, values, at_least(0.8) if name in WITH_TARGET else None)

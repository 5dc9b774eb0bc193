"""Runs libFuzzer targets, one at a time, each from fresh seeds: `./dev fuzz`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.seeds import SEEDS

# The rest of a parser's promise: it is quick, and its memory is in proportion to its input.
LIMITS = ["-timeout=20", "-malloc_limit_mb=256", "-rss_limit_mb=2048", "-max_len=16384"]


def fuzz(build, name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(SEEDS[name]()):
            (corpus / f"seed-{number}").write_bytes(seed)
        log = build / f"fuzz_{name}.log"
        command = [build / f"bin/fuzz_{name}", corpus, f"-max_total_time={seconds}", *LIMITS]
        command += [f"-artifact_prefix={build}/fuzz_{name}-", "-close_fd_mask=3"]
        environment = os.environ | {"TMPDIR": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"}
        with log.open("wb") as output:
            done = subprocess.run(command, stderr=output, env=environment, check=False)
    text = log.read_text(errors="replace")
    last = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)
    if done.returncode != 0 or last is None:
        print("\n".join(text.splitlines()[-60:]), f"fuzz {name}: FAILED; see {log}", sep="\n")
        return False
    print(f"fuzz {name}: {int(last[1]):,} inputs in {seconds} s, {last[2]} edges", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("names", nargs="*", choices=list(SEEDS))
    options = parser.parse_args()
    seconds = int(os.environ.get("PROBE_FUZZ_SECONDS", "20"))
    results = [fuzz(options.build, name, seconds) for name in options.names or SEEDS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

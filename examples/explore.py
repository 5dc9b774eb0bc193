"""Looks into a run's worst failure from Python: python examples/explore.py RUN.

It finds the server as the `probe` command does, through PROBE_SERVER and PROBE_TLS_PATH.
"""

import sys

import probe


def main(run: str) -> None:
    client = probe.Client()

    # A row for each call. Which operators failed, how often and how badly?
    frame = client.frame(run, wait=True)
    failed = frame[frame.verdict == "fail"]
    print(f"{len(failed)} of {len(frame)} calls failed")
    if failed.empty:
        return
    print(failed.groupby(["op", "cause"]).score.agg(["count", "max"]))

    # Results come worst and earliest first, and only as many are fetched as are read.
    worst = next(client.results(run, verdict="fail"))
    print(f"{worst.name}, at {worst.source}: {worst.reason}")

    # Its tensors, as training had them.
    for name, tensor in client.tensors(worst).items():
        print(f"  {name}: {tensor.dtype} {list(tensor.shape)}, norm {tensor.double().norm():.6g}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

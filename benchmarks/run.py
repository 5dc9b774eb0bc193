"""Measures probe against its targets, the bare mechanisms beneath it, and msprobe: `./dev bench`.

The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import argparse
import importlib
import sys
import textwrap

from benchmarks import harness, table

# The modules that declare benchmarks, in the order of running.
MODULES = (
    "overhead",
    "judging",
    "ingest",
    "kernels",
    "scaling",
    "crowd",
    "comparing",
    "graphs",
    "monitoring",
    "perturbing",
    "series",
)


def main() -> int:
    for module in MODULES:
        importlib.import_module(f"benchmarks.{module}")
    known = harness.BENCHMARKS
    usual = [name for name in known if known[name].by_default]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default: {' '.join(usual)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peer", action="store_true", help="neither install nor run msprobe")
    parser.add_argument("--list", action="store_true", help="say how each benchmark measures")
    flags = parser.parse_args()
    if unknown := [name for name in flags.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]}; there are {', '.join(known)}")
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    if flags.list:
        for name in flags.names or known:
            print(name if name in usual else f"{name} (only when named)")
            print(textwrap.indent(known[name].method, "    "), end="\n\n")
        return 0

    harness.build_native()
    options = harness.Options(flags.rounds, peer=not flags.no_peer)
    print(f"The median (least to most) of up to {flags.rounds} rounds, with one training thread.")
    missed = []
    for name in flags.names or usual:
        table.print_heading(name)
        for row in known[name].measure(options):
            table.print_row(row)
            missed += [row.label] if row.missed else []
    print("\nMissed: " + "; ".join(missed) if missed else "\nEvery target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())

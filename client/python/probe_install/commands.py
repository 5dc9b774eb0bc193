"""The commands of an installed probe."""

import os
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

from probe_install import prefix


def _become(program: str) -> NoReturn:
    # A program inherits the signals that are ignored, and Python ignores these.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ["PROBE_PYTHON"] = sys.executable
    path = prefix() / "bin" / program
    os.execv(path, [str(path), *sys.argv[1:]])


def probe() -> NoReturn:
    _become("probe")


def server() -> NoReturn:
    _become("probe-server")


def _fit(parts: Iterable[str], again: bool) -> list[os.PathLike[str]]:
    # Imported late, since each start of `probe` would pay for them.
    from concurrent.futures import ThreadPoolExecutor  # noqa: PLC0415

    from probe_install import fitting, toolchain  # noqa: PLC0415

    try:
        fitter = fitting.Fitter.for_this_process()
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda part: fitter.fit(part, again), parts))
    except toolchain.FitError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def worker() -> None:
    import runpy  # noqa: PLC0415

    _fit(["capture", "judge"], again=False)
    runpy.run_module("probe._worker_host", run_name="__main__")


def fit() -> None:
    import argparse  # noqa: PLC0415

    parser = argparse.ArgumentParser(
        "probe-fit",
        description="Compiles probe for the torch of this Python now, and not at its first use.",
        epilog="$CXX names the compiler, and $PROBE_FIT_DIR the folder for the result.",
    )
    parser.add_argument(
        "--only",
        choices=["capture", "judge"],
        help="training needs capture; a server, and checks inside training, need the judge too",
    )
    only = parser.parse_args().only
    print(*_fit([only] if only else ["capture", "judge"], again=True), sep="\n")

"""Finds the smallest error that fails, by dtype: `./dev run python -m benchmarks.sensitivity`."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from trials import faults, jobs
from trials.local_server import LocalServer
from trials.more_faults import spoiling

DTYPES = ("float64", "float32", "float16", "bfloat16", "complex128", "complex64")
CALLS: dict[str, Callable[[torch.Tensor], object]] = {
    "aten::mul.Tensor": lambda x: x * x.flip(0),
    "aten::mm": lambda x: x @ x.flip(0),
    "aten::native_layer_norm": lambda x: F.layer_norm(x, (256,)),
}
KINDS = ("one element", "all elements")
# Relative errors of 2^-1 to 2^-52.
EXPONENTS = range(1, 53)


def cases() -> list[tuple[str, str, str, int]]:
    return [
        case
        for case in itertools.product(DTYPES, CALLS, KINDS, EXPONENTS)
        if not ("complex" in case[0] and "norm" in case[1])
        and 2.0 ** -case[3] >= torch.finfo(getattr(torch, case[0])).eps / 8
    ]


def spoil(kind: str, error: float) -> Callable[[torch.Tensor], None]:
    def change(out: torch.Tensor) -> None:
        values = out.view(-1)
        if kind == "one element":  # One of typical size.
            middle = int(values.abs().argsort()[len(values) // 2])
            values = values[middle : middle + 1]
        wide = values.to(torch.cdouble if values.is_complex() else torch.double)
        values.copy_(wide.add(wide, alpha=error))

    return change


def run_cases() -> None:
    for dtype, op, kind, exponent in cases():
        torch.manual_seed(0)
        x = torch.randn(256, 256, dtype=getattr(torch, dtype))
        change = spoil(kind, 2.0**-exponent)
        planted = faults.plant(faults.Fault(op, "", spoiling(change)))
        with jobs.captured():
            CALLS[op](x)
        del planted


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        jobs.run(server.config("sensitivity"), run_cases)
        failed = {
            (row["step"], row["op"]) for row in server.results("sensitivity", "--verdict", "fail")
        }
    caught = {case for step, case in enumerate(cases()) if (step, case[1]) in failed}
    print("| dtype |", " | ".join(f"`{op[6:]}`, {kind}" for op in CALLS for kind in KINDS), "|")
    for dtype in DTYPES:
        cells = []
        for op, kind in itertools.product(CALLS, KINDS):
            # The smallest error from which all larger ones are caught too.
            run = list(
                itertools.takewhile(caught.__contains__, ((dtype, op, kind, e) for e in EXPONENTS))
            )
            cells.append(f"{2.0 ** -len(run):.1e}" if run else "")
        print(f"| {dtype} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

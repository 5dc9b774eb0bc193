"""Finds the smallest error that fails in a fused kernel that Inductor has generated.

Run it with `./dev run python -m benchmarks.compiled_sensitivity`. The error is put into the output
after the kernel has run, so one compilation serves all sizes. The spoilt value is rounded to the
dtype again, which in bfloat16 undoes any error below 2^-9.
"""

import ctypes
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from trials import compile_faults, jobs
from trials.local_server import LocalServer

DTYPES = ("float32", "bfloat16")
MATRIX, ROW = (256, 256), (256,)
FUNCTIONS = {"bias_gelu": (MATRIX, ROW), "residual_norm": (MATRIX, MATRIX, ROW, ROW)}
TITLES = {"bias_gelu": "bias + gelu", "residual_norm": "residual + layer norm"}
DIRECTIONS = ("forward", "backward")
KINDS = ("one element", "all elements")


class Case(NamedTuple):
    dtype: str
    function: str
    direction: str
    kind: str
    error: float

    @property
    def op(self) -> str:
        return f"Compiled.{self.function}{'.backward' if self.direction == 'backward' else ''}"


def errors(dtype: str) -> list[float]:
    """Relative errors from 8 down, since one value may be small beside those it was made from."""
    least = torch.finfo(getattr(torch, dtype)).eps / 4
    return [2.0**exponent for exponent in range(3, -53, -1) if 2.0**exponent >= least]


def cases() -> list[Case]:
    """Each series ends with no error at all, which must pass."""
    series = itertools.product(DTYPES, FUNCTIONS, DIRECTIONS, KINDS)
    return [Case(*key, error) for key in series for error in [*errors(key[0]), 0.0]]


def spoil(out: torch.Tensor, kind: str, error: float) -> None:
    """Writes to the memory directly, as a kernel does, so that probe sees no operator."""
    narrow = out.dtype == torch.bfloat16
    memory = (ctypes.c_char * out.nbytes).from_address(out.data_ptr())
    stored: Any = np.frombuffer(memory, np.uint16 if narrow else np.float32)
    values = (stored.astype(np.uint32) << 16).view(np.float32) if narrow else stored
    chosen = slice(None)
    if kind == "one element":  # It is one of typical size.
        middle = int(np.abs(values).argsort()[len(values) // 2])
        chosen = slice(middle, middle + 1)
    spoilt = (values[chosen].astype(np.float64) * (1 + error)).astype(np.float32)
    if narrow:  # This rounds to the nearest, and ties to even.
        bits = spoilt.view(np.uint32)
        stored[chosen] = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    else:
        stored[chosen] = spoilt


class Spoiler:
    """Stands between the generated Python and its kernels, and spoils one argument of one."""

    def __init__(self) -> None:
        self.case: Case | None = None
        self.target: tuple[object, int] | None = None
        # For each address, the last kernel that could write there, and the argument's position.
        self.writers: dict[int, tuple[object, int]] = {}

    def load(self, sound: Callable[..., Any], owner: Any, types: list[str], source: str) -> Any:
        kernel = sound(owner, types, source)

        def launch(*args: Any) -> None:
            kernel(*args)
            for position, cpp_type in enumerate(types):
                if not cpp_type.startswith("const"):
                    self.writers[args[position].data_ptr()] = (kernel, position)
                    if self.case is not None and self.target == (kernel, position):
                        spoil(args[position], self.case.kind, self.case.error)

        return launch


def run_function(spoiler: Spoiler, dtype: str, name: str, its_cases: list[Case]) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    like = getattr(torch, dtype)
    inputs = [torch.randn(shape, dtype=like, requires_grad=True) for shape in FUNCTIONS[name]]
    entering = torch.randn(MATRIX, dtype=like)
    function = torch.compile(getattr(compile_faults, name))

    def train() -> dict[str, tuple[object, int]]:
        """Returns what wrote the output, and what wrote the gradient of the first input."""
        out = function(*inputs)
        forward = spoiler.writers[out.data_ptr()]
        gradient = torch.autograd.grad(out, inputs, entering)[0]
        return {"forward": forward, "backward": spoiler.writers[gradient.data_ptr()]}

    spoiler.case = None
    targets = train()
    for case in its_cases:
        spoiler.case, spoiler.target = case, targets[case.direction]
        with jobs.captured():
            train()


def run_cases(cache: Path) -> None:
    spoiler = Spoiler()
    plant = compile_faults.replacing("async_compile.AsyncCompile.cpp_pybinding", spoiler.load)
    with compile_faults.private_cache(cache), plant():
        for (dtype, name), group in itertools.groupby(cases(), key=lambda case: case[:2]):
            run_function(spoiler, dtype, name, list(group))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        jobs.run(server.config("sensitivity"), run_cases, Path(folder) / "inductor")
        verdicts = {
            (row["step"], row["op"]): row["verdict"] for row in server.results("sensitivity")
        }
    found = {case: verdicts[step, case.op] for step, case in enumerate(cases())}
    for case, verdict in found.items():
        if verdict == "skip" or (case.error == 0 and verdict != "pass"):
            raise RuntimeError(f"{case} has the verdict {verdict}")
    columns = list(itertools.product(DIRECTIONS, KINDS))
    print("| dtype | kernel |", " | ".join(map(", ".join, columns)), "|")
    print("|---" * (2 + len(columns)) + "|")
    for dtype, name in itertools.product(DTYPES, FUNCTIONS):
        cells = []
        for direction, kind in columns:
            # This is the smallest error from which all larger ones are caught too.
            series = (Case(dtype, name, direction, kind, error) for error in errors(dtype))
            caught = list(itertools.takewhile(lambda case: found[case] == "fail", series))
            cells.append(f"{caught[-1].error:.1e}" if caught else "none")
        print(f"| {dtype} | {TITLES[name]} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

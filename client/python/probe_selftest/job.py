"""The work of the selftest, which runs under `probe check`: `job.py PART SETTINGS RESULT_FILE`."""

import contextlib
import dataclasses
import itertools
import json
import platform
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from probe import PrecisionDebugger, _identity
from probe._loading import preload
from probe_selftest import faults, torch_samples, workloads
from probe_selftest.cases import Case

WORKLOADS = ("small", "cnn")
STEPS = 2
SAMPLES_OF_AN_OPERATOR = 3


class Selftest:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.cases: list[Case] = []
        self._step = 0
        # From here on `probe check` leaves the steps to this script. The module names the device.
        PrecisionDebugger().start(torch.nn.Linear(1, 1).to(device))
        PrecisionDebugger.stop()

    def run(self, name: str, work: Callable[..., None], *args: Any) -> None:
        """Runs `work(case, *args)`. If that raises, the other cases still run."""
        print(f"probe: selftest: {name}", file=sys.stderr)
        self.cases.append(case := Case(name))
        try:
            work(case, *args)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            case.outcome, case.detail = "could not tell", f"{type(error).__name__}: {first_line}"

    @contextlib.contextmanager
    def captured(self, case: Case, model: torch.nn.Module | None = None) -> Iterator[None]:
        case.steps.append(self._step)
        self._step += 1
        with PrecisionDebugger.capture(model):
            yield

    def train(self, case: Case, workload: str, dtype: torch.dtype) -> None:
        def weights(capture: bool) -> list[torch.Tensor]:
            model, _, step = workloads.build_with_optimizer(workload, False, self.device, dtype)
            for _ in range(STEPS):
                with self.captured(case, model) if capture else contextlib.nullcontext():
                    step()
            return [tensor.cpu() for tensor in model.state_dict().values()]

        _require_identical(case, weights)

    def train_compiled(self, case: Case, dtype: torch.dtype) -> None:
        """Besides the verdicts of its graphs, its gradients are held against eager's."""
        backend = "inductor" if _has_inductor(self.device) else "aot_eager"

        def gradients(
            device: torch.device, dtype: torch.dtype, compiles: bool = False, capture: bool = False
        ) -> dict[str, torch.Tensor]:
            model, inputs, targets = workloads.model_and_batch("small", device, dtype)
            run = torch.compile(model, backend=backend) if compiles else model
            with self.captured(case, model) if capture else contextlib.nullcontext():
                torch.autograd.backward(F.cross_entropy(run(inputs), targets))
            return {n: p.grad.cpu() for n, p in model.named_parameters() if p.grad is not None}

        truth = gradients(torch.device("cpu"), torch.float64)
        eager, compiled = (gradients(self.device, dtype, compiles) for compiles in (False, True))
        _require_identical(case, lambda on: list(gradients(self.device, dtype, True, on).values()))
        for name, right in truth.items():
            own, plain = (float((g[name] - right).norm() / right.norm()) for g in (compiled, eager))
            if not own <= 8 * max(plain, torch.finfo(dtype).eps):
                case.outcome = "FAIL"
                case.detail = (
                    f"the gradient of {name} is off by {own:.2g}, and eager's by {plain:.2g}"
                )
                return
        case.detail += f"; with {backend}, its gradients are as accurate as eager's"

    def try_operators(self, case: Case, count: int, dtypes: list[torch.dtype]) -> None:
        try:
            entries = torch_samples.operators(self.device)
        except ImportError as error:
            case.outcome, case.detail = (
                "not run",
                f"torch's own tests need a package: pip install {error.name}",
            )
            return
        case.may_skip, tried, refused = True, 0, 0
        chosen = random.Random(0).sample(entries, min(count, len(entries)))
        for entry, dtype in itertools.product(chosen, dtypes):
            torch.manual_seed(0)
            try:
                samples = list(itertools.islice(entry.samples(dtype), SAMPLES_OF_AN_OPERATOR))
            except Exception:
                tried, refused = tried + 1, refused + 1
                continue
            with self.captured(case):
                for sample in samples:
                    tried += 1
                    try:
                        sample()
                    except Exception:  # An operator that the device lacks computes nothing wrong.
                        refused += 1
        case.detail = f"{tried:,} samples, of which the device refused {refused:,}"

    def measure_overhead(self, case: Case) -> None:
        model, _, step = workloads.build_with_optimizer("wide", device=self.device)

        def seconds(capture: bool) -> float:
            began = time.perf_counter()
            with self.captured(case, model) if capture else contextlib.nullcontext():
                step()
            next(model.parameters()).detach()[0].cpu()  # Waits for the device.
            taken = time.perf_counter() - began
            PrecisionDebugger.findings(wait=True)  # The server is idle when the next step begins.
            return taken

        seconds(capture=False)
        pairs = [(seconds(capture=False), seconds(capture=True)) for _ in range(3)]
        plain, whole = (statistics.median(times) for times in zip(*pairs, strict=True))
        case.detail = (
            f"with the server on this host, a whole step takes {whole / plain:.1f} times the "
            f"plain {1000 * plain:.0f} ms"
        )

    def plant(self, case: Case, op: str) -> None:
        case.planted = op
        model, _, step = workloads.build_with_optimizer("small", device=self.device)
        with faults.planted(op, self.device), self.captured(case, model):
            step()


def _has_inductor(device: torch.device) -> bool:
    from torch._inductor.codegen import common  # noqa: PLC0415

    common.init_backend_registration()
    return common.get_scheduling_for_device(device.type) is not None


def _require_identical(case: Case, results: Callable[[bool], list[torch.Tensor]]) -> None:
    """`results(capture)` must not depend on capture, in any bit."""

    def same(a: list[torch.Tensor], b: list[torch.Tensor]) -> bool:
        return all(torch.allclose(x, y, 0, 0, equal_nan=True) for x, y in zip(a, b, strict=True))

    plain, captured = [results(False)], [results(True)]
    if not same(plain[0], captured[0]):
        # Some kernels add in any order, and even two runs of those may agree by chance.
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            plain, captured = ([results(on) for _ in range(3)] for on in (False, True))
        finally:
            torch.use_deterministic_algorithms(False)
    if all(same(plain[0], other) for other in captured):
        case.detail = "bit-identical to a run without probe"
    elif all(same(plain[0], other) for other in plain):
        case.outcome, case.detail = "FAIL", "capture changed the results, which is a bug in probe"
    else:
        case.outcome, case.detail = (
            "could not tell",
            "two runs without probe differ from each other",
        )


def _chosen_device(name: str) -> torch.device:
    try:
        device = torch.device(name or torch.accelerator.current_accelerator(True) or "cpu")
        torch.ones(1).to(device)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        sys.exit(f"probe: cannot use the device {name!r}: {first_line}")
    return device


def main(part: str, settings: dict[str, Any], result_file: Path) -> None:
    warnings.simplefilter("ignore")
    for name in settings["preload"]:
        preload(name)
    test = Selftest(_chosen_device(settings["device"]))
    dtypes = {name: getattr(torch, name) for name in settings["dtypes"]}
    if part == "faults":
        for op in faults.KERNELS:
            test.run(f"a fault planted in {op}", test.plant, op)
    else:
        for workload, name in itertools.product(WORKLOADS, dtypes):
            test.run(f"{workload}, {name}", test.train, workload, dtypes[name])
        test.run("wide, float32", test.measure_overhead)
        for name in dtypes if settings["compiles"] else ():
            test.run(f"small, {name}, compiled", test.train_compiled, dtypes[name])
        if count := settings["operators"]:
            name = f"{count} operators of torch's tests"
            test.run(name, test.try_operators, count, list(dtypes.values()))
    described = ", ".join(filter(None, _identity.describe_device(test.device).values()))
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    heading = f"{test.device} ({described}), {versions}"
    cases = [dataclasses.asdict(case) for case in test.cases]
    result_file.write_text(json.dumps({"heading": heading, "cases": cases}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3]))

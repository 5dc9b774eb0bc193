"""Which faults a check inside the process finds: `./dev run python -m benchmarks.in_process`."""

import argparse
import time
from collections.abc import Callable

from probe import _dispatch
from probe_selftest import workloads
from trials import faults, jobs
from trials.more_faults import MORE_FAULTS

PLANTED = faults.FAULTS | {name: fault for name, (fault, _) in MORE_FAULTS.items()}


def _checked(step: Callable[[], object], times: int = 1) -> _dispatch.Result:
    check = _dispatch.OperatorCheck("OFF", None, False, None, None, None, ())
    with check.block():
        for _ in range(times):
            step()
    return check.result


def with_fault(name: str) -> _dispatch.Result:
    """One step of the fault's workload."""
    if name in faults.STOCK:
        return _checked(faults.STOCK[name][1])
    fault = PLANTED[name]
    _, step = workloads.build(fault.workload, fault.bf16)
    planted = faults.plant(fault)
    result = _checked(step)
    del planted
    return result


def healthy(name: str, bf16: bool, steps: int) -> tuple[_dispatch.Result, float]:
    """With the processor time of checked steps, as a multiple of plain ones."""
    _, step = workloads.build(name, bf16)
    began = time.process_time()
    result = _checked(step, steps)
    checked = time.process_time()
    for _ in range(steps):
        step()
    return result, (checked - began) / (time.process_time() - checked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="of each healthy workload")
    steps = parser.parse_args().steps
    found = 0
    blamed = {name: fault.op for name, fault in PLANTED.items()}
    blamed |= {name: op for name, (op, _) in faults.STOCK.items()}
    for name, op in blamed.items():
        result = jobs.run(None, with_fault, name).value
        failed = {finding.op for finding in result.findings if finding.verdict == "fail"}
        found += op in failed
        others = ", ".join(sorted(failed - {op}))
        print(f"{name:34} {'found' if op in failed else 'MISSED':7}{others and 'blames ' + others}")
    print(
        f"{found} of {len(blamed)} found\n\nhealthy         checked  fail  warn  time", flush=True
    )
    for name in workloads.NAMES:
        for bf16 in (False, True):
            result, ratio = jobs.run(None, healthy, name, bf16, steps).value
            print(
                f"{name:6} {'bf16' if bf16 else 'float32':8} {result.checked:7,} "
                f"{result.failed:5} {result.warned:5}  {ratio:.0f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()

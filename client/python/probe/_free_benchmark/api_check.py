"""Handler `check`: finds the APIs that move too far under a tiny change."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from probe import _capture, _identity
from probe._capture import Fact
from probe._free_benchmark.agreement import ratio_limit
from probe._free_benchmark.api_handler import ApiHandler
from probe._free_benchmark.notes import append_rows, counted, say
from probe._free_benchmark.preheat import Preheat
from probe._free_benchmark.rerun import Call, NoVerdict, flatten, is_floating, is_plain
from probe._free_benchmark.trial import Output, Trial
from probe._job_folders import JobFolders

_FINDINGS, _LIMITS = "free_benchmark.csv", "preheat.csv"
_HEADERS = {
    _FINDINGS: "rank,pert_mode,stage,step,api_name,max_rel,dtype,shape,output_index".split(","),  # noqa: SIM905
    _LIMITS: ["api_name", "dtype", "threshold", "learning"],
}


class ApiCheck(ApiHandler):
    def __init__(self, keys: dict[str, Any], dump_path: Path) -> None:
        super().__init__(keys)
        self._dump_path = dump_path
        self._stage: str = keys["fuzz_stage"]
        preheats = keys["if_preheat"] and self.mode not in ("to_cpu", "no_change")
        self._preheat = Preheat(keys["preheat_step"], keys["max_sample"]) if preheats else None
        # For what follows. An accelerator's backward pass has threads of its own.
        self._lock = threading.Lock()
        self._checked = 0
        self._unstable: Counter[str] = Counter()
        self._cannot_write = False

    def begin(self) -> None:
        # An earlier job's findings must not pass for this one's, even if this one has none.
        with contextlib.suppress(OSError):
            _ = self._folders
        super().begin()

    def move_to(self, step: int) -> None:
        self._end_step()
        super().move_to(step)

    def close(self) -> None:
        self._end_step()
        super().close()

    def outcome(self) -> str:
        if self._checked == 0:
            return "NO call was checked"
        found = ", ".join(f"{api} ({calls:,})" for api, calls in self._unstable.most_common())
        checked = f"checked {counted(self._checked, 'call')} with {self.mode}, {self._stage}"
        return f"{checked}; unstable: {found}" if found else f"{checked}; none is unstable"

    def after(self, api: str, index: int, call: Call, inputs: list[Tensor], result: object) -> None:
        results = flatten(result)
        if not any(map(is_floating, results)):
            raise NoVerdict("they have no floating result")
        if not all(is_plain(value) for value in results if isinstance(value, Tensor)):
            raise NoVerdict("a result is no plain tensor")
        if self.mode != "no_change" and _capture.has_fact(api, Fact.DECOMPOSES):
            raise NoVerdict("their results are not unique")
        if self.backward:
            self._await_gradients(api, index, call, results)
        else:
            detached = [value.detach() if isinstance(value, Tensor) else value for value in results]
            self._examine(api, index, self.step, Trial(api, call, detached, None))

    def _await_gradients(self, api: str, index: int, call: Call, results: list[Any]) -> None:
        if self.mode in ("add_noise", "bit_noise") and _capture.has_fact(api, Fact.GRADIENT_JUMPS):
            raise NoVerdict("their gradients go by the order of values, which noise changes")
        # The product is linear, so each node's share can be checked apart.
        places: defaultdict[Any, dict[int, int]] = defaultdict(dict)
        for place, value in enumerate(results):
            if is_floating(value) and value.grad_fn is not None:
                places[value.grad_fn][place] = value.output_nr
        for node, numbers in places.items():
            node.register_prehook(
                functools.partial(self._arrived, api, index, self.step, [call], numbers)
            )

    def _arrived(
        self,
        api: str,
        index: int,
        step: int,
        waiting: list[Call],
        numbers: dict[int, int],
        arriving: Sequence[Tensor | None],
    ) -> None:
        """Lets go of the call's copies, since the node may outlive the backward pass."""

        def examine() -> None:
            with self.harmlessly(api):
                found = ((place, arriving[number]) for place, number in numbers.items())
                gradients = {place: g.detach() for place, g in found if g is not None}
                if gradients:
                    self._examine(api, index, step, Trial(api, waiting.pop(), None, gradients))

        if waiting:
            _capture.unobserved(examine)

    def _examine(self, api: str, index: int, step: int, trial: Trial) -> None:
        if self.mode == "to_cpu":
            if trial.ran_as_the_cpu_would:
                raise NoVerdict("they ran on the CPU, with no 16-bit tensor to widen")
            failures = trial.unlike_the_cpu()
        elif self._preheat is None:
            failures = [out for out in trial.outputs(self.mode) if _fails(out, self._limit(out))]
        else:
            failures = self._examine_with(self._preheat, api, trial)
        name = f"{api}.{index}.{self._stage}"
        with self._lock:
            self._checked += 1
            if not failures:
                return
            if api not in self._unstable:
                say(f"{name} is unstable in step {step}; see {self._folder(step) / _FINDINGS}")
            self._unstable[api] += 1
            self._write(step, _FINDINGS, [self._row(name, step, output) for output in failures])

    def _examine_with(self, preheat: Preheat, api: str, trial: Trial) -> list[Output]:
        is_sample = preheat.count(api)
        if preheat.only_counts:
            raise NoVerdict("preheat only counts the calls of its first step")
        outputs, failures = trial.outputs(self.mode), []
        wrong = None
        if is_sample:
            # A call that the CPU cannot run teaches nothing.
            with self.harmlessly(api, counts=False):
                wrong = {output.index for output in trial.unlike_the_cpu()}
        for output in outputs:
            threshold = self._limit(output)
            if is_floating(output.value):
                limit = preheat.limit(api, output.value.dtype, threshold)
                threshold = limit.value
                if wrong is not None and limit.learning:
                    (limit.bad if output.index in wrong else limit.good).append(output.ratio.value)
            if _fails(output, threshold):
                failures.append(output)
        preheat.end_call(api)
        return failures

    def _limit(self, output: Output) -> float:
        exact = self.mode == "no_change" or not is_floating(output.value)
        return 1.0 if exact else ratio_limit(output.value.dtype)

    def _row(self, name: str, step: int, output: Output) -> list[object]:
        value, ratio = output.value, output.ratio
        size = "symbol_flipping" if ratio.flipped else ratio.value - 1
        kind = (
            [value.dtype, value.shape] if isinstance(value, Tensor) else [type(value).__name__, ""]
        )
        head = [_identity.rank(), self.mode, self._stage, step, name]
        return [*head, "" if self.mode == "to_cpu" else size, *kind, output.index]

    def _end_step(self) -> None:
        if self._preheat is not None and self._preheat.end_step():
            rows: list[list[object]] = [
                [api, dtype, limit.value, limit.learning]
                for api, limits in self._preheat.limits.items()
                for dtype, limit in limits.items()
            ]
            with self._lock:
                self._write(self.step, _LIMITS, rows)

    def _folder(self, step: int) -> Path:
        rank = "" if _identity.is_unranked() else _identity.rank()
        return self._dump_path / f"step{step}" / f"rank{rank}"

    @functools.cached_property
    def _folders(self) -> JobFolders:
        return JobFolders(self._dump_path, self._folder(0).name, by_step=True)

    def _write(self, step: int, name: str, rows: list[list[object]]) -> None:
        try:
            self._folders.mark(self._folder(step))
            append_rows(self._folder(step) / name, _HEADERS[name], rows)
        except OSError as error:
            if not self._cannot_write:
                say(f"warning: rows are being LOST, and training goes on: {error}")
            self._cannot_write = True


def _fails(output: Output, limit: float) -> bool:
    return output.ratio.flipped or output.ratio.value > limit

"""One call's results, or its gradients, against those of a perturbed call."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from probe import _capture
from probe._free_benchmark import agreement
from probe._free_benchmark.agreement import Ratio
from probe._free_benchmark.perturbations import PERTURBATIONS
from probe._free_benchmark.rerun import HALVES, Call, NoVerdict, is_floating, widened


@dataclass(frozen=True)
class Output:
    index: int | None  # None if it is the only one.
    value: Any
    ratio: Ratio


class Trial:
    """The methods raise NoVerdict, or whatever the API does on the changed inputs."""

    def __init__(
        self, api: str, call: Call, results: list[Any] | None, gradients: dict[int, Tensor] | None
    ) -> None:
        """Give the call's flattened `results`, or else `gradients` as for Call.pull_back."""
        self._api, self._call, self._results, self._gradients = api, call, results, gradients
        self._inputs = call.inputs()
        types = [t.dtype for t in (*self._inputs, *(results or ())) if is_floating(t)]
        types += [t.dtype for t in (gradients or {}).values() if is_floating(t)]
        self._coarsest = max(types, key=lambda dtype: torch.finfo(dtype).eps)
        staged = _capture.is_staged(api, gradients is not None)
        self._rounding = agreement.rounding_allowance(self._coarsest, gradients is not None, staged)
        # Gradients are linear in those that arrive, so these set the size of "small".
        sizes = [agreement.typical_size(g) for g in (gradients or {}).values() if is_floating(g)]
        self._unit = max(sizes, default=0.0) or 1.0

    @functools.cached_property
    def _original(self) -> list[Any]:
        # An input's real gradient would include the shares of its other consumers.
        return self._evaluate(self._inputs) if self._results is None else self._results

    def outputs(self, mode: str) -> list[Output]:
        """With the ratio test's figure for each. `mode` is any but to_cpu."""
        beside: Sequence[Any] = [None] * len(self._original)
        allowance = self._rounding
        if mode == "no_change":
            others, allowance = self._evaluate(self._inputs), 0.0
        elif mode == "improve_precision":
            if self._coarsest not in HALVES:
                raise NoVerdict("they have no 16-bit tensor to widen")
            others = self._evaluate_plainly(widened(self._as_cast(self._inputs)))
        elif mode == "change_value":
            others, beside = self._swapped_and_corrected()
        else:
            others = self._evaluate(self._perturbed(mode))
            allowance = agreement.perturbation_allowance(
                self._coarsest, self._gradients is not None
            )
        return [
            Output(index, a, self._ratio(a, b, allowance, beside[index or 0]))
            for index, a, b in self._paired(others)
        ]

    @property
    def ran_as_the_cpu_would(self) -> bool:
        """Then the CPU test would compare a kernel with itself."""
        on_cpu = all(tensor.device.type == "cpu" for tensor in self._inputs)
        return on_cpu and torch.finfo(self._coarsest).bits >= 32

    def unlike_the_cpu(self) -> list[Output]:
        """The outputs that fail the CPU test."""
        inputs = self._as_cast(self._inputs)
        pairs = list(self._paired(self._evaluate_plainly(widened(inputs, "cpu"))))
        wrong, doubtful = set(), {}
        for place, (_, a, g) in enumerate(pairs):
            if not is_floating(a):
                if not agreement.same_number(a, g):
                    wrong.add(place)
            elif (g.isfinite() & ~a.isfinite().cpu()).any():
                wrong.add(place)  # As in msprobe, even where the dtype has no room for the result.
            elif not a.cpu().equal(g.to(a.dtype)):
                doubtful[place] = a.cpu()
        if doubtful:
            wrong |= self._judged_wrong(inputs, doubtful)
        return [Output(*pairs[place][:2], Ratio(math.inf)) for place in sorted(wrong)]

    def _judged_wrong(self, inputs: list[Tensor], results: dict[int, Tensor]) -> set[int]:
        """The places of those results that the judge fails, against the API in float64."""
        # It brings protobuf and the whole judge into the process, which the other modes do not.
        from probe import _judge  # noqa: PLC0415

        arriving = self._gradients or {}

        def reference(_name: str, _names: list[str], values: list[Tensor]) -> list[Tensor]:
            operands, gradients = values[: len(inputs)], values[len(inputs) :]
            found = (
                self._call.run(operands, autocast=False)[0]
                if self._gradients is None
                else self._call.pull_back(
                    dict(zip(arriving, gradients, strict=True)), operands, autocast=False
                )
            )
            # An element that is not finite on the CPU passes.
            return [_where_finite(found[place], result) for place, result in results.items()]

        operands = [*inputs, *(gradient.to_dense() for gradient in arriving.values())]
        wrong = _judge.wrong_results(self._api, reference, operands, list(results.values()))
        if wrong is None:
            raise NoVerdict("they have no float64 form on the CPU")
        return {place for place, fails in zip(results, wrong, strict=True) if fails}

    def _evaluate(self, inputs: list[Tensor], autocast: bool = True) -> list[Any]:
        if self._gradients is None:
            return self._call.run(inputs, autocast)[0]
        return self._call.pull_back(self._gradients, inputs, autocast)

    def _evaluate_plainly(self, inputs: list[Tensor]) -> list[Any]:
        """For inputs of another dtype or device. Autocast would only narrow them again."""
        if self._call.is_random:
            raise NoVerdict("their random draws depend on the dtype and the device")
        return self._evaluate(inputs, autocast=False)

    def _as_cast(self, inputs: list[Tensor]) -> list[Tensor]:
        """With the values that the kernel saw."""
        cast = self._call.cast_to
        return [t.to(cast).to(t.dtype) if cast and t.dtype == torch.float32 else t for t in inputs]

    def _perturbed(self, mode: str) -> list[Tensor]:
        call, inputs = self._call, list(self._inputs)
        groups = call.arguments if self._gradients is None else [call.needs_gradient]
        for place in next(filter(None, groups), []):
            target = inputs[place]
            # A change that autocast rounds away would test nothing.
            seen = target.to(call.cast_to) if target.dtype == torch.float32 else target
            if (changed := PERTURBATIONS[mode](seen)) is not None:
                inputs[place] = changed.to(target.dtype)
                return inputs
        raise NoVerdict("their input is too small to perturb")

    def _swapped_and_corrected(self) -> tuple[list[Any], list[Any]]:
        """The results after the swap, less what it changes in float64; and those results."""

        def exact(inputs: list[Tensor]) -> list[Any]:
            on_cpu = [t.cpu() for t in self._as_cast(inputs)]
            return self._evaluate_plainly([t.double() if is_floating(t) else t for t in on_cpu])

        swapped = self._perturbed("change_value")
        before, after, results = exact(self._inputs), exact(swapped), self._evaluate(swapped)
        corrected = []
        for a, b, result, original in zip(before, after, results, self._original, strict=True):
            if not is_floating(result):
                corrected.append(original)
            elif a.shape != b.shape:
                raise NoVerdict("the perturbation changes their results' shapes")
            else:
                change = b.double() - a.double()
                corrected.append(
                    torch.where(change.isfinite(), result.cpu() - change, original.cpu())
                )
        return corrected, results

    def _paired(self, others: list[Any]) -> Iterator[tuple[int | None, Any, Any]]:
        shapes = [[getattr(v, "shape", None) for v in side] for side in (self._original, others)]
        if shapes[0] != shapes[1]:
            raise NoVerdict("the perturbation changes their results' shapes")
        for index, (a, b) in enumerate(zip(self._original, others, strict=True)):
            yield index if len(others) > 1 else None, a, b

    def _ratio(self, a: Any, b: Any, allowance: float, beside: Tensor | None) -> Ratio:
        if not isinstance(a, Tensor):
            return Ratio(1.0 if agreement.same_number(a, b) else math.inf)
        if not a.is_floating_point():
            # Indices follow near ties, so only a plain repetition must keep them.
            return Ratio(
                math.inf if allowance == 0 and not a.equal(b) and not a.is_complex() else 1
            )
        if allowance == 0:
            floor = torch.finfo(a.dtype).tiny
        elif self._gradients is not None:
            floor = agreement.BACKWARD_FLOOR * self._unit
        else:
            floor = agreement.floor_of(a.dtype if beside is not None else b.dtype)
        return agreement.ratio(a, b, floor, allowance, beside)


def _where_finite(values: Any, otherwise: Tensor) -> Tensor:
    return torch.where(values.isfinite(), values, otherwise)

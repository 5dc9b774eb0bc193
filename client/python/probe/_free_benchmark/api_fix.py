"""Handler `fix` for APIs: training goes on with their results in float32, or from the CPU."""

from __future__ import annotations

from collections import Counter
from typing import Any

from torch import Tensor

from probe._free_benchmark.api_handler import ApiHandler
from probe._free_benchmark.checkpointing import recompute_whole_segments
from probe._free_benchmark.notes import counted
from probe._free_benchmark.rerun import HALVES, Call, NoVerdict, flatten, is_plain, widened


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class ApiFix(ApiHandler):
    def __init__(self, keys: dict[str, Any]) -> None:
        super().__init__(keys)
        self._fixed: Counter[str] = Counter()

    def begin(self) -> None:
        recompute_whole_segments()
        super().begin()

    def outcome(self) -> str:
        if not self._fixed:
            return "NO call was fixed, so this job confirms nothing"
        apis = ", ".join(f"{api} ({calls:,})" for api, calls in self._fixed.most_common())
        return f"fixed {counted(self._fixed.total(), 'call')} with {self.mode}: {apis}"

    def after(self, api: str, index: int, call: Call, inputs: list[Tensor], result: object) -> None:
        before, on_cpu = call.inputs(), self.mode == "to_cpu"
        moves = on_cpu and any(tensor.device.type != "cpu" for tensor in before)
        if not (moves or call.cast_to or any(tensor.dtype in HALVES for tensor in before)):
            raise NoVerdict("they have no 16-bit tensor to widen")
        if call.is_random:
            # Backward would go on with the first call's mask.
            raise NoVerdict("their random draws depend on the dtype and the device")
        given = widened(before, "cpu" if on_cpu else None)
        better, left = call.run(given, autocast=False)

        results = flatten(result)
        shapes = [[getattr(value, "shape", None) for value in side] for side in (results, better)]
        if shapes[0] != shapes[1] or not all(is_plain(r) for r in results if isinstance(r, Tensor)):
            raise ValueError("its results do not match the first ones in structure, which are kept")
        # Those that the call writes, whether or not it returns them.
        changes = [
            (own, new)
            for own, old, new in zip(inputs, given, left, strict=True)
            if own.shape == new.shape and (old.shape != new.shape or not _same(old, new))
        ]
        shared = set(map(_memory, inputs))
        changes += [
            (own, new)
            for own, new in zip(results, better, strict=True)
            if isinstance(own, Tensor) and _memory(own) not in shared
        ]
        for own, new in changes:
            own.data.copy_(new)  # Autograd sees no write, and keeps the call's own node.
        self._fixed[api] += 1


def _same(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())

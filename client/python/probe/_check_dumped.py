"""Checks the results that a dump holds: what its own device computed, perhaps on another machine.

A result with the same bits as the replay's is as good as the replay, whose operators get verdicts.
Any other is sent to the server as the result of an API called "dumped.<API>", or
"dumped.<API>.backward", whose reference is the API itself in float64.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch

from probe import _capture
from probe._check_inputs import make_inputs
from probe._check_records import (
    CannotRun,
    Described,
    Record,
    all_known,
    leaves,
    replace,
    tensors_in,
)
from probe._check_replay import Gradients, Replay, call_on_copies, known_apis, last_node_gradients
from probe._references import reference

# What a registered API's arguments may hold.
_PLAIN = (torch.Tensor, int, float, str, torch.dtype, torch.device, type(None))


def _floating(value: object) -> torch.Tensor | None:
    """Integer results depend on ties and rounding, which only an operator's verdict allows for."""
    floating = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    return value.detach() if floating else None  # type: ignore[attr-defined]


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    if _floating(tensor) is None:
        return tensor
    return tensor.detach().cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def _reference(
    api: str,
    /,
    *args: Any,
    probe_wanted: Sequence[bool] = (),
    probe_gradients: Gradients | None = None,
    **kwargs: Any,
) -> list[torch.Tensor | None]:
    wanted = probe_wanted or [False] * len(tensors_in([args, kwargs]))
    result, sources = call_on_copies(api, args, kwargs, wanted)
    if probe_gradients is not None:
        result = last_node_gradients(result, sources, probe_gradients)
    return [_floating(leaf) for leaf in leaves(result)]


def register_references() -> None:
    for api in known_apis():
        for name in (f"dumped.{api}", f"dumped.{api}.backward"):
            reference(name)(functools.partial(_reference, api))


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return dense.view(torch.uint8)


@dataclasses.dataclass
class Dumped:
    """One half of a call, with the results that the dump has for it, on the CPU."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: tuple[torch.Tensor | None, ...]
    # Its results have the same bits as the replay's.
    as_replayed: bool = False

    @staticmethod
    def of_forward(replay: Replay, forward: tuple[Any, object]) -> Dumped | None:
        """None if the results cannot be checked."""
        return _compare(replay, replay.record, list(leaves(forward[0])), "", {})

    @staticmethod
    def of_backward(replay: Replay, record: Record, gradients: Gradients) -> Dumped | None:
        name = replay.api.rpartition(".")[2]
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        # Its node is another if it changed a view, and the dump does not say whether it did.
        if in_place or replay.kwargs.get("inplace") or not record.has_inputs:
            return None
        # Nor does it say where the input lay, and so whether such a call just returned it.
        if (
            _capture.has_fact(replay.api, _capture.Fact.MAY_RETURN_INPUT)
            and replay.outputs[:1]
            and replay.args[:1]
            and replay.outputs[0].dtype == replay.args[0].dtype
        ):
            return None
        more = {"probe_wanted": replay.wanted, "probe_gradients": make_inputs(record)[0]}
        return _compare(replay, record, list(gradients), ".backward", more)


def _inputs(replay: Replay) -> Any:
    """On the CPU, and as the kernels had them: autocast rounds them first."""
    rounds = replay.autocast is not None and replay.outputs[0].dtype == replay.autocast

    def taken(tensor: torch.Tensor) -> torch.Tensor:
        return (
            tensor.to(replay.autocast) if rounds and tensor.dtype == torch.float32 else tensor
        ).cpu()

    inputs = replace([replay.args, replay.kwargs], torch.device, lambda _: torch.device("cpu"))
    return replace(inputs, torch.Tensor, taken)


def _compare(
    replay: Replay, record: Record, replayed: list[Any], suffix: str, more: dict[str, Any]
) -> Dumped | None:
    described = record.results
    if (
        not replay.outputs
        or described is None
        or len(described) != len(replayed)
        or not (replay.record.has_inputs and all_known(described))
        or replay.random
        or _capture.has_fact(replay.api, _capture.Fact.ALLOCATES)
    ):
        return None
    pairs = [(x, y) for x, y in zip(described, replayed, strict=True) if isinstance(x, Described)]
    if not all(x.fits(y) for x, y in pairs):
        return None
    results = tuple(_floating(x.real()) if isinstance(x, Described) else None for x in described)
    args, kwargs = _inputs(replay)
    dumped = Dumped(f"dumped.{replay.api}{suffix}", args, kwargs | more, results)
    if pairs and all(torch.equal(_bits(x.real()), _bits(y)) for x, y in pairs):
        return dataclasses.replace(dumped, as_replayed=True)
    if not tensors_in(results) or not all(isinstance(x, _PLAIN) for x in leaves([args, kwargs])):
        return None
    return dumped if _has_reference(replay.api, dumped) else None


def _has_reference(api: str, dumped: Dumped) -> bool:
    """Whether the API has a float64 form with such results."""
    args, kwargs = replace([dumped.args, dumped.kwargs], torch.Tensor, _wide)
    kwargs = replace(kwargs, torch.dtype, lambda d: torch.float64 if d.is_floating_point else d)
    try:
        expected = _reference(api, *args, **kwargs)
    except (RuntimeError, TypeError, ValueError, CannotRun):
        return False
    shapes = [[getattr(x, "shape", None) for x in side] for side in (dumped.results, expected)]
    return shapes[0] == shapes[1]


def is_fused(record: Record) -> bool:
    return record.api.startswith("NPU.")


def check_fused(record: Record) -> Dumped:
    """Ascend's fused APIs are not run, but the server has formulas for them."""
    if record.results is None or not (record.has_inputs and all_known(record.results)):
        raise CannotRun("no_data", "an Ascend API is checked only on the dump's own tensors")
    if record.has_dtensor:
        raise CannotRun("no_data", "the dump has only this rank's shard of its DTensor")
    args, kwargs = make_inputs(record)
    results = replace(record.results, Described, Described.real)
    return Dumped(record.api, args, kwargs, tuple(results))

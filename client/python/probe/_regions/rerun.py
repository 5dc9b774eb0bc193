"""Runs a compiled function once more without the compiler, as a reference for Dynamo's tracing."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from probe import _capture
from probe._capture import Region, Value
from probe._regions import compiler_hooks, isolation, program
from probe._regions.compiled_call import RERUNS
from probe._regions.program import NoProgramError, Part, failure
from probe._regions.tape import Recorder, Tape
from probe._regions.watching import Run, ending

_watched: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def _tensors(result: object) -> list[torch.Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def _apart(item: object) -> object:
    """Keeps the second run out of the job's autograd graph."""
    if isinstance(item, torch.Tensor) and not item.is_leaf:
        return item.detach().requires_grad_()
    return item


class _Uncompiled:
    """One run of the function as Python, which is then undone."""

    def __init__(
        self, region: Region, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        inputs: list[torch.Tensor] = []
        self.read: list[Value] = []

        def on_input(tensor: torch.Tensor) -> None:
            if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise NoProgramError(f"it uses a {type(tensor).__name__}")
            inputs.append(tensor)
            self.read.append(region.read(tensor))

        tape = Tape(on_input)
        args, kwargs = _pytree.tree_map(_apart, (args, kwargs))
        with isolation.undone([function, args, kwargs]):
            with Recorder(tape):
                results = _tensors(function(*args, **kwargs))
            outputs = tape.value_of(results)
        if tape.flaw:
            raise NoProgramError(tape.flaw)
        # What it wrote into tensors that it made from Python's numbers is of no interest.
        made = {x for node in tape.nodes if "lift_fresh" in node.op for x in node.operands()}
        positions = program.written_inputs(tape.inputs, tape.nodes)
        positions = [position for position in positions if tape.inputs[position] not in made]
        self.outputs = len(outputs)
        self.written = [inputs[position] for position in positions]
        outputs += [tape.inputs[position] for position in positions]
        self.encoded = program.encode(tape.inputs, tape.nodes, outputs)


def _watch(function: Callable[..., Any], run: Run, *args: Any, **kwargs: Any) -> None:
    if RERUNS.items or not (Region.wanted() and _capture.reruns()):
        return
    owner = getattr(function, "__self__", None)
    name = type(owner).__name__ if owner is not None else getattr(function, "__name__", "function")
    region = Region.begin(f"Python.{name}", False, ())
    with ending(region):
        if region is None:
            return
        try:
            uncompiled = _Uncompiled(region, function, args, kwargs)
        except Exception as error:
            why = f"the function could not be run again: {failure(error)}"
            region.add_part(Part.PYTHON_FUNCTION, why, [], [])
            return region.finish([], [])
        with RERUNS.pushed(region):
            tensors = _tensors(run())
        region.forget_readings()
        outputs = [*tensors, *[None] * uncompiled.outputs][: uncompiled.outputs]
        results = [region.read(tensor) for tensor in (*outputs, *uncompiled.written)]
        given = [region.read(uncompiled.encoded), *uncompiled.read]
        region.add_part(Part.PYTHON_FUNCTION, "", given, results)
        region.finish(uncompiled.read, results)


def watch_entry(entry: Callable[..., Any]) -> None:
    if entry not in _watched and _capture.reruns():
        _watched.add(entry)
        function = getattr(entry, "_torchdynamo_orig_callable", None) or vars(entry)["__wrapped__"]
        _capture.add_watcher(entry, functools.partial(_watch, function))


def watch_entries() -> None:
    """For what torch.compile has returned so far, and from now on. A watched one is never freed."""
    compiler_hooks.on_entry = watch_entry
    for entry in list(compiler_hooks.ENTRIES):
        watch_entry(entry)

"""What is noted of a model once: its structure, and where each module is called from."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch

from probe._events.collectives import frames
from probe._events.modules import ModuleWatch
from probe._text import csv_text
from probe.monitor import _folders
from probe.monitor._activations import inputs_of, outputs_of
from probe.monitor._error_shield import ErrorShield
from probe.monitor._names import NamedModule

# Frames of these say nothing of the model.
_PLUMBING = (os.path.dirname(os.path.dirname(__file__)) + os.sep, torch.nn.modules.module.__file__)


class SurveyFinished(Exception):
    """Ends training, once `print_struct` or `cc_log_only` has shown what it was asked to."""


def _describe(items: list[Any], container: str | None, gradients: bool = False) -> dict[str, str]:
    """A gradient has the size and dtype of its tensor."""

    def text(item: Any) -> str:
        if not isinstance(item, torch.Tensor):
            return "None" if gradients or item is None else str(type(item))
        if gradients and not item.requires_grad:
            return "None"
        return f"size={'?' if item.is_nested else tuple(item.shape)}, dtype={item.dtype}"

    if container is None:
        return {"config": "tensor", "tensor": text(items[0])}
    return {"config": f"{container}[{len(items)}]"} | {str(i): text(x) for i, x in enumerate(items)}


class Survey:
    """Looks at the first call of each module."""

    def __init__(self, modules: list[NamedModule], shield: ErrorShield) -> None:
        self._modules, self._shield = modules, shield
        self._structure: dict[str, dict[str, dict[str, str]]] = {}
        self._stacks: dict[str, str] = {}
        self._calls = ModuleWatch()

    def attach(self) -> None:
        for named in self._modules:
            self._calls.after(named.module, self._shield.around(self._note, named))

    def detach(self) -> None:
        self._calls.remove()

    def write_structure(self, path: Path) -> None:
        names = (f"{named.stage}:{named.name}" for named in self._modules)
        structure = {name: self._structure.get(name, {}) for name in names}
        _folders.write(path, json.dumps(structure, indent=2).encode() + b"\n")

    def write_stacks(self, path: Path) -> None:
        rows = [f"{csv_text(name)},{csv_text(stack)}\n" for name, stack in self._stacks.items()]
        _folders.write(path, "".join(["module_name,stack_info\n", *rows]).encode())

    def _note(
        self, named: NamedModule, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        name = f"{named.stage}:{named.name}"
        if name in self._structure:
            return
        inputs, outputs = inputs_of(args, kwargs), outputs_of(result)
        container = "list" if isinstance(result, list) else "tuple"
        self._structure[name] = {
            "input": _describe(inputs, "tuple"),
            "output": _describe(outputs, None if isinstance(result, torch.Tensor) else container),
            "input_grad": _describe(inputs, "tuple", gradients=True),
            "output_grad": _describe(outputs, "tuple", gradients=True),
        }
        self._stacks[name] = " | ".join(
            f"File {frame.f_code.co_filename}, line {frame.f_lineno}, in {frame.f_code.co_name}"
            for frame in frames(sys._getframe())
            if not frame.f_code.co_filename.startswith(_PLUMBING)
        )

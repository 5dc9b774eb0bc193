"""Lets the job run some of its code a second time, and then puts back whatever that changed."""

from __future__ import annotations

import contextlib
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from probe import _capture
from probe._capture import Place
from probe._regions import triton_kernels
from probe._regions.program import NoProgramError, communicates, flatten, written_by

# Objects beyond this many are not looked at, and then the code is not run.
_MOST_OBJECTS = 1_000_000
_SHARED = ("torch.distributed", "torch.nn.parallel", "deepspeed", "megatron.core.distributed")


class RandomState:
    """That of torch, of its accelerator if one is in use, of Python and of NumPy."""

    def __init__(self, devices: set[torch.device]) -> None:
        self._states: list[tuple[Callable[[Any], object], object]] = [
            (torch.set_rng_state, torch.get_rng_state()),
            (random.setstate, random.getstate()),
        ]
        if (numpy := sys.modules.get("numpy.random")) is not None:
            self._states.append((numpy.set_state, numpy.get_state()))
        for device in devices - {torch.device("cpu")}:
            module = torch.get_device_module(device)
            restore = lambda state, on=device, of=module: of.set_rng_state(state, on)  # noqa: E731
            self._states.append((restore, module.get_rng_state(device)))

    def restore(self) -> None:
        for restore, state in self._states:
            restore(state)


class _Undo(TorchDispatchMode):
    """Copies each tensor that was there before, just before an operator writes to it."""

    def __init__(self) -> None:
        super().__init__()
        self._new: dict[int, Place] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor, int | None]] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if communicates(func.name()):
            raise NoProgramError("it communicates, and other ranks may not run it again")
        for tensor in written_by(func, args, kwargs):
            self._keep(tensor, func)
        results = func(*args, **kwargs)
        if not any(result.alias_info for result in func._schema.returns):
            shared = {place.storage for place in _places([*args, *kwargs.values()])}
            self._new |= {x.storage: x for x in _places(results) if x.storage not in shared}
        return results

    def before_launch(self, _: object, args: Any, kwargs: Any, __: object) -> None:
        """A Triton kernel may write to any tensor that it is given."""
        for item in (*args, *kwargs.values()):
            self._keep(item)

    def _keep(self, tensor: object, writer: Any = None) -> None:
        if not isinstance(tensor, torch.Tensor):
            return
        if (place := Place.of(tensor)) is not None and place.storage in self._new:
            return
        if writer is not None and torch.Tag.inplace_view in writer.tags:
            raise NoProgramError(f"it calls {writer.name()} on a tensor that it did not make")
        tensor = (
            tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
            if 0 in tensor.stride()
            else tensor
        )
        self._copies.append(
            (tensor, tensor.detach().clone(), None if tensor.is_inference() else tensor._version)
        )

    def undo(self) -> None:
        for tensor, copy, version in reversed(self._copies):
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.detach().copy_(copy)
            if version is not None:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _places(item: object) -> list[Place]:
    places = (Place.of(x) for x in flatten(item) if isinstance(x, torch.Tensor))
    return [place for place in places if place is not None]


class Objects:
    """The contents of the lists, dicts, sets and objects that some roots lead to."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.devices: set[torch.device] = set()
        self._contents: list[tuple[Any, Any]] = []
        self._cells: list[tuple[types.CellType, object]] = []
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []
        seen: dict[int, object] = {}
        waiting = list(roots)
        while waiting:
            item = waiting.pop()
            if id(item) not in seen:
                seen[id(item)] = item
                waiting.extend(self._note(item))
            if len(seen) > _MOST_OBJECTS:
                raise NoProgramError("it reaches too many objects to put them back afterwards")

    def _note(self, item: Any) -> Sequence[object]:
        """Returns what the item leads to."""
        if isinstance(item, torch.Tensor):
            self.devices.add(item.device)
            if item.is_leaf and item.requires_grad:
                self._gradients.append((item, item.grad))
            return ()
        if type(item).__module__.startswith(_SHARED):
            raise NoProgramError(f"it uses a {type(item).__name__}, whose state cannot be put back")
        match item:
            case dict():
                self._contents.append((item, dict(item)))
                return list(item.values())
            case list() | set():
                self._contents.append((item, list(item)))
                return list(item)
            case tuple():
                return item
            case torch.Generator():
                self._generators.append((item, item.get_state()))
            case types.MethodType():
                return item.__self__, item.__func__
            case types.FunctionType():
                return self._note_function(item)
            case types.ModuleType() | type():
                pass
            case _ if type(item).__module__.partition(".")[0] not in sys.stdlib_module_names:
                return [vars(item)] if hasattr(item, "__dict__") else ()
        return ()

    def _note_function(self, function: types.FunctionType) -> list[object]:
        if function.__module__.partition(".")[0] in ("probe", *sys.stdlib_module_names):
            return []
        found = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                self._cells.append((cell, cell.cell_contents))
                found.append(cell.cell_contents)
        if not function.__module__.startswith("torch."):
            scope = function.__globals__
            found += [scope[name] for name in function.__code__.co_names if name in scope]
        return found

    def restore(self) -> None:
        for container, contents in self._contents:
            now = [*container, *container.values()] if isinstance(container, dict) else container
            then = [*contents, *contents.values()] if isinstance(contents, dict) else contents
            if list(map(id, now)) == list(map(id, then)):
                continue
            container.clear()
            container.extend(contents) if isinstance(container, list) else container.update(
                contents
            )
        for cell, value in self._cells:
            cell.cell_contents = value
        for tensor, gradient in self._gradients:
            tensor.grad = gradient
        for generator, state in self._generators:
            generator.set_state(state)


@contextlib.contextmanager
def undone(roots: Sequence[object]) -> Iterator[None]:
    """Afterwards the random state, all tensors and whatever `roots` lead to are as they were.

    Raises NoProgramError if that cannot be promised. An extension's kernel is not seen, and so must
    write only to the copies that it is given.
    """
    objects = Objects(roots)
    state, undo = RandomState(objects.devices), _Undo()
    with contextlib.ExitStack() as stack:
        stack.callback(objects.restore)
        stack.callback(state.restore)
        stack.callback(undo.undo)
        if _capture.packs_saved_tensors():  # Checkpointing counts what is saved.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x))
        for module, path in triton_kernels.LAUNCHERS.items():
            if module in sys.modules:
                launch = operator.attrgetter(path)(sys.modules[module])
                _capture.add_listener(launch, undo.before_launch)
                stack.callback(_capture.remove_listener, launch, undo.before_launch)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(undo)
        yield

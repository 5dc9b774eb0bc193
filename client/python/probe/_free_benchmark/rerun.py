"""Runs an API call again, on copies, so that the job cannot tell."""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

HALVES = (torch.float16, torch.bfloat16)

_ALIGNMENT = 64
# Any other argument, such as a module or a function, may have state that a second call changes.
_STATELESS = (
    *(type(None), type(...), numbers.Number, str, slice, range, enum.Enum),
    *(torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Generator),
)


class NoVerdict(Exception):
    """The call is left alone. The text completes "... calls because"."""


def is_floating(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def flatten(value: object) -> list[Any]:
    return _pytree.tree_leaves(value)


def is_plain(tensor: Tensor) -> bool:
    """A subclass, such as DTensor, may communicate, and the other kinds have no strided memory."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
    )


def faithful_copy(tensor: Tensor, device: torch.device) -> Tensor:
    """With its strides and its alignment, since kernels choose their paths by them."""
    tensor = tensor.detach()
    if tensor.numel() == 0:
        return tensor.to(device, copy=True)
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    lead = tensor.data_ptr() % _ALIGNMENT // tensor.element_size()
    memory = torch.empty(lead + span, dtype=tensor.dtype, device=device)
    memory[lead:].copy_(tensor.as_strided((span,), (1,)))
    return memory.as_strided(tensor.shape, tensor.stride(), lead).data


def widened(tensors: Sequence[Tensor], device: str | None = None) -> list[Tensor]:
    """The 16-bit floating ones become float32."""
    return [t.to(device or t.device, torch.float32 if t.dtype in HALVES else None) for t in tensors]


class _Writable(torch.autograd.Function):
    """A copy that has a gradient, and that an in-place API may still write to."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return faithful_copy(leaf, leaf.device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]


class _Randomness:
    """The generators that a call may draw from, as they stood when this was made."""

    def __init__(self, devices: set[torch.device], given: list[torch.Generator]) -> None:
        self._devices = [d for d in devices if hasattr(torch.get_device_module(d), "get_rng_state")]
        self._generators = [torch.default_generator, *given]
        self._states = self._read()

    def moved(self) -> bool:
        return not all(map(torch.equal, self._states, self._read()))

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        now = self._read()
        self._write(self._states)
        try:
            yield
        finally:
            self._write(now)

    def _read(self) -> list[Tensor]:
        states = [generator.get_state() for generator in self._generators]
        return states + [torch.get_device_module(d).get_rng_state(d) for d in self._devices]

    def _write(self, states: list[Tensor]) -> None:
        remaining = iter(states)
        for generator in self._generators:
            generator.set_state(next(remaining))
        for device in self._devices:
            torch.get_device_module(device).set_rng_state(next(remaining), device)


@contextlib.contextmanager
def _autocast(dtypes: dict[str, torch.dtype | None]) -> Iterator[None]:
    """Not torch.autocast, which empties the job's cache of cast weights as it ends."""
    before = {d: (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in dtypes}
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    for device, dtype in dtypes.items():
        torch.set_autocast_enabled(device, dtype is not None)
        torch.set_autocast_dtype(device, dtype or before[device][1])
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(cached)
        for device, (enabled, dtype) in before.items():
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)


def _require_plain_context(devices: set[torch.device]) -> None:
    if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
        raise NoVerdict("they were being transformed or traced")
    if torch._C._len_torch_dispatch_stack():
        raise NoVerdict("a dispatch mode was on")
    for device in devices:
        if getattr(torch.get_device_module(device), "is_current_stream_capturing", bool)():
            raise NoVerdict("a device graph was being recorded")


def tensors_of(args: object, kwargs: object) -> list[Tensor]:
    """Each once, in order."""
    return list({id(v): v for v in flatten((args, kwargs)) if isinstance(v, Tensor)}.values())


class Call:
    """What a call was given. Make it before the call, and use it after `returned`.

    It keeps none of the job's tensors alive.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        park: bool,
    ) -> None:
        """With `park` the copies wait on the CPU. Raises NoVerdict."""
        tensors = tensors_of(args, kwargs)
        values, self._structure = _pytree.tree_flatten((args, kwargs))
        if not any(map(is_floating, tensors)):
            raise NoVerdict("they have no floating input")
        if not all(
            is_plain(v) if isinstance(v, Tensor) else isinstance(v, _STATELESS) for v in values
        ):
            raise NoVerdict("an argument cannot be copied")
        self._devices = [tensor.device for tensor in tensors]
        _require_plain_context(set(self._devices))

        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self._function = function
        self._places = [places.get(id(value)) for value in values]
        self._values = [None if isinstance(value, Tensor) else value for value in values]
        self._copies = [
            faithful_copy(t, torch.device("cpu") if park else t.device) for t in tensors
        ]
        self._grad_enabled = torch.is_grad_enabled()
        self._autocast = {
            kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            for kind in {"cpu", *(device.type for device in self._devices)}
            if torch.amp.is_autocast_available(kind)
        }
        generators = [value for value in values if isinstance(value, torch.Generator)]
        self._randomness = _Randomness(set(self._devices), generators)

        # The rest are places among the inputs.
        self.needs_gradient = [place for place, t in enumerate(tensors) if t.requires_grad]
        # For each argument, its floating tensors.
        self.arguments = [
            [places[id(value)] for value in flatten(argument) if is_floating(value)]
            for argument in (*args, *(v for key, v in kwargs.items() if key != "out"))
        ]
        self.is_random = False
        # What autocast made of the inputs, if it did.
        self.cast_to: torch.dtype | None = None

    def returned(self, result: object) -> None:
        self.is_random = self._randomness.moved()
        for value in filter(is_floating, flatten(result)):
            if value.dtype == self._autocast.get(value.device.type):
                self.cast_to = value.dtype

    def inputs(self) -> list[Tensor]:
        """As they were before the call. Do not write to them."""
        pairs = zip(self._copies, self._devices, strict=True)
        return [copy if copy.device == d else faithful_copy(copy, d) for copy, d in pairs]

    def run(
        self, inputs: Sequence[Tensor], autocast: bool = True
    ) -> tuple[list[Any], list[Tensor]]:
        """Returns the flattened result, and the inputs as the call left their copies."""
        with self._as_it_was(autocast):
            _, operands, results = self._run(inputs)
        detached = [value.detach() if isinstance(value, Tensor) else value for value in results]
        return detached, [operand.detach() for operand in operands]

    def pull_back(
        self, gradients: dict[int, Tensor], inputs: Sequence[Tensor], autocast: bool = True
    ) -> list[Tensor | None]:
        """The gradients of `needs_gradient`, given those of some places in the flattened result."""
        with self._as_it_was(autocast):
            leaves, _, results = self._run(inputs)
        outputs = [results[place] for place in gradients]
        given = [g.to(out, copy=True) for g, out in zip(gradients.values(), outputs, strict=True)]
        with _autocast(dict.fromkeys(self._autocast)):
            found = torch.autograd.grad(outputs, leaves, given, allow_unused=True)
        return [gradient if gradient is None else gradient.to_dense() for gradient in found]

    def _run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor], list[Any]]:
        # Some APIs choose another kernel for an input that needs a gradient.
        leaves, operands = [], []
        for place, tensor in enumerate(inputs):
            needs = place in self.needs_gradient
            if needs and self._grad_enabled:
                leaves.append(tensor.detach().requires_grad_())
                operands.append(_Writable.apply(leaves[-1]))
            else:
                operands.append(faithful_copy(tensor, tensor.device).requires_grad_(needs))
        pairs = zip(self._places, self._values, strict=True)
        values = [value if place is None else operands[place] for place, value in pairs]
        args, kwargs = _pytree.tree_unflatten(values, self._structure)
        return leaves, operands, flatten(self._function(*args, **kwargs))

    @contextlib.contextmanager
    def _as_it_was(self, autocast: bool) -> Iterator[None]:
        with (
            torch.set_grad_enabled(self._grad_enabled),
            # Checkpointing counts the tensors that reach its own hooks.
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
            _autocast(self._autocast if autocast else dict.fromkeys(self._autocast)),
            self._randomness.rewound() if self.is_random else contextlib.nullcontext(),
        ):
            yield

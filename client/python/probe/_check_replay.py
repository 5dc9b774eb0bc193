"""Runs one dumped API again, forward and backward."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional
from torch.autograd.graph import GradientEdge

from probe import _msprobe_apis
from probe._check_inputs import make_inputs
from probe._check_records import CannotRun, Described, Lost, Record, leaves, replace, tensors_in

Context = Callable[[], contextlib.AbstractContextManager[object]]
Gradients = Sequence[torch.Tensor | None]

_HALVES = (torch.bfloat16, torch.float16)
# A relative difference that does not tell two readings of a record apart.
_ROUNDING = 0.05


@functools.cache
def known_apis() -> dict[str, Callable[..., Any]]:
    """All that a dump can have called, by names such as "Torch.linalg.norm"."""
    apis: dict[str, Any] = {}
    for prefix, owner, names in (
        ("Functional", torch.nn.functional, _msprobe_apis.FUNCTIONAL),
        ("Torch", torch, _msprobe_apis.TORCH),
        ("Tensor", torch.Tensor, _msprobe_apis.TENSOR),
        ("VF", torch._VF, _msprobe_apis.VF),
    ):
        for name in sorted(names, key=len):
            with contextlib.suppress(AttributeError):
                apis[f"{prefix}.{name}"] = functools.reduce(getattr, name.split("."), owner)
    return apis


def call_on_copies(
    api: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    wanted: Sequence[bool],
    context: Context = contextlib.nullcontext,
) -> tuple[Any, list[torch.Tensor]]:
    """Returns the API's result, and the leaves behind those of its tensors that want a gradient."""
    flags, sources = iter(wanted), []

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if next(flags):
            sources.append(tensor := tensor.detach().requires_grad_())
        return tensor.clone()  # No leaf, so the API may change it in place.

    with torch.enable_grad():
        args, kwargs = replace([list(args), kwargs], torch.Tensor, copy)
        with context():
            return known_apis()[api](*args, **kwargs), sources


def last_node_gradients(
    result: Any,
    sources: list[torch.Tensor],
    entering: Gradients,
    context: Context = contextlib.nullcontext,
) -> Gradients:
    """Runs the whole backward pass, and returns what leaves the node of the first result.

    The gradients that enter and leave that node are what a dump holds.
    """
    node = next((tensor.grad_fn for tensor in tensors_in(result)[:1]), None)
    given = {i: gradient for i, gradient in enumerate(entering) if gradient is not None}
    if node is None or not given:
        raise CannotRun("no_values", "no gradient flows through it")
    below = [getattr(function, "variable", None) for function, _ in node.next_functions]
    if any(leaf is source for leaf in below for source in sources):  # It is the copy's own node.
        raise CannotRun("no_values", "it returned its input, so the gradients are another call's")
    leaving: list[torch.Tensor | None] = []
    node.register_hook(lambda gradients, _: leaving.extend(gradients))
    edges = [GradientEdge(node, i) for i in given]
    with context():
        torch.autograd.grad(edges, sources, list(given.values()), allow_unused=True)
    return leaving


class Replay:
    """A dump says neither whether autocast was on nor whether `Torch.norm` was torch.linalg's.

    The constructor tries each reading, uncaptured, and keeps the one whose results are as recorded.
    """

    def __init__(self, record: Record, device: torch.device) -> None:
        self.record, self.device = record, device
        prefix, _, name = record.api.partition(".")
        names = [f"{prefix}.{name}", f"{prefix}.linalg.{name}"]
        apis = [api for api in names if api in known_apis()]
        if not apis:
            raise CannotRun("unknown_operator", "it is none of the torch APIs that msprobe records")
        self.args, self.kwargs = self._placed(make_inputs(record))
        described = [x for x in leaves([record.args, record.kwargs]) if isinstance(x, Described)]
        self.outputs = [x for x in record.results or () if isinstance(x, Described)]
        differentiated = not self.outputs or any(x.requires_grad for x in self.outputs)
        self.wanted = [
            x.requires_grad and differentiated and "out" not in self.kwargs for x in described
        ]
        halves = [h for h in _HALVES if any(x.dtype == h for x in described + self.outputs)]
        self.api = apis[0]
        self.autocast: torch.dtype | None = None
        if len(apis) > 1 or halves:
            self._choose([(api, half) for api in apis for half in (None, *halves)])

    def _placed(self, inputs: tuple[list[Any], dict[str, Any]]) -> Any:
        """Any accelerator that the call names becomes this one, as does that of every tensor."""
        args, kwargs = inputs
        if kwargs.get("device") is not None:
            kwargs["device"] = self.device
        if self.record.api == "Tensor.to":
            args = [self.device if isinstance(x, str) else x for x in args]
        lost = [x for x in args if isinstance(x, Lost)]
        output = next((x for x in self.record.results or () if isinstance(x, Described)), None)

        def recover(argument: Lost) -> object:
            if output is None:
                raise CannotRun("unsupported", "the dump has lost a dtype or a device")
            return output.dtype if lost and argument is lost[-1] else self.device

        placed = replace([args, kwargs], torch.device, lambda _: self.device)
        return replace(replace(placed, Lost, recover), torch.Tensor, lambda x: x.to(self.device))

    def _choose(self, readings: list[tuple[str, torch.dtype | None]]) -> None:
        distances = {}
        for self.api, self.autocast in readings:
            with contextlib.suppress(Exception):
                results = tensors_in(self.forward(contextlib.nullcontext)[0])
                distances[self.api, self.autocast] = self._distance(results)
        self.api, self.autocast = min(distances or readings, key=lambda r: distances.get(r, 0))

    def _distance(self, results: list[torch.Tensor]) -> float:
        """Zero for results as recorded; a wrong shape or dtype outweighs any wrong value."""
        if self.record.results is None:
            return 0
        if len(results) != len(self.outputs) or not all(map(Described.fits, self.outputs, results)):
            return math.inf
        if not results or not (self.record.has_inputs and self.outputs[0].known):
            return 0
        ours, theirs = (
            x.detach().cpu().to(torch.complex128) for x in (results[0], self.outputs[0].real())
        )
        error = float((ours - theirs).norm() / theirs.norm())
        return min(1, error) if error > _ROUNDING else 0

    def forward(self, context: Context) -> tuple[Any, list[torch.Tensor]]:
        @contextlib.contextmanager
        def surroundings() -> Iterator[None]:
            casting = torch.autocast(self.device.type, self.autocast) if self.autocast else None
            with casting or contextlib.nullcontext(), context():
                yield

        before = torch.get_rng_state(), _accelerator_state(self.device)
        results = call_on_copies(self.api, self.args, self.kwargs, self.wanted, surroundings)
        after = torch.get_rng_state(), _accelerator_state(self.device)
        self.random = not all(map(torch.equal, before, after))
        return results

    def backward(
        self, forward: tuple[Any, list[torch.Tensor]], record: Record, context: Context
    ) -> Gradients:
        if record.call["omits_arguments"]:
            raise CannotRun("no_data", "the dump lacks the gradients that entered it")
        result, sources = forward
        entering = replace(make_inputs(record)[0], torch.Tensor, lambda x: x.to(self.device))
        first = next(iter(tensors_in(result)), None)
        # The shapes differ if the result's depends on generated values, or if the call changed a
        # view in place, and so was given the gradient of the view's whole base.
        given = entering[0] if len(entering) == 1 else None
        if first is not None and given is not None and given.shape != first.shape:
            places = torch.arange(first.numel(), device=given.device) % max(given.numel(), 1)
            entering = [given.flatten()[places].view(first.shape)]
        return last_node_gradients(result, sources, entering, context)


def _accelerator_state(device: torch.device) -> torch.Tensor:
    return getattr(getattr(torch, device.type, None), "get_rng_state", torch.get_rng_state)()

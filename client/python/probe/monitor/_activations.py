"""Measures what enters and leaves modules, and has the gradients of the same measured."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from probe import _capture
from probe._events.modules import ModuleWatch
from probe.monitor._config import Config
from probe.monitor._error_shield import ErrorShield, first_line
from probe.monitor._job import Job
from probe.monitor._names import NamedModule
from probe.monitor._readings import Sharing, Stream
from probe.monitor._samples import Key, Sampler

STREAMS = (Stream.ACTIVATION, Stream.ACTIVATION_GRADIENT)


def inputs_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]


def outputs_of(result: Any) -> list[Any]:
    if isinstance(result, Mapping):
        return list(result.values())
    return list(result) if isinstance(result, tuple | list) else [result]


def _sharing(tensor: torch.Tensor) -> Sharing:
    """Which tensors a step has is not known beforehand, so a DTensor's shard stays a shard."""
    whole = all(placement.is_replicate() for placement in getattr(tensor, "placements", ()))
    return Sharing.OWN if whole else Sharing.PART


@dataclass
class _Chunk:
    """Counts the micro-batches of one chunk of the model, by the calls of its root."""

    started: int = 0
    arrivals: int = 0  # The meter's, when the last one began.
    depth: int = 0
    muted: bool = False
    due: bool = False  # The outermost call begins one, if anything in it is in training mode.
    root_is_called: bool = False
    calls: collections.Counter[str] = field(default_factory=collections.Counter)


@dataclass(slots=True)
class _Call:
    name: str
    micro_step: int
    recomputed: bool
    edges: _capture.ModuleEdges | None = None
    input_tokens: list[int] = field(default_factory=list)


@dataclass
class _Watched:
    named: NamedModule
    measured: bool
    root: bool
    open: list[_Call | None] = field(default_factory=list)
    # Calls without a graph. Reentrant checkpointing makes theirs when it runs them again.
    graphless: collections.deque[_Call] = field(default_factory=collections.deque)


class Activations:
    def __init__(
        self,
        modules: list[NamedModule],
        job: Job,
        config: Config,
        sampler: Sampler,
        shield: ErrorShield,
    ) -> None:
        self._sampler, self._shield, self._micro_batches = sampler, shield, job.micro_batches
        self._forward, self._backward = not config.backward_only, not config.forward_only
        self._watched = [_Watched(m, True, m.module is job.chunks[m.stage]) for m in modules]
        hooked = {watched.named.stage for watched in self._watched if watched.root}
        self._watched += [
            _Watched(NamedModule(chunk, stage, "", {}), measured=False, root=True)
            for stage, chunk in enumerate(job.chunks)
            if stage not in hooked and not isinstance(chunk, torch.jit.ScriptModule)
        ]
        self._chunks = [_Chunk() for _ in job.chunks]
        self._tokens: list[tuple[Key, Sharing]] = []
        self._calls = ModuleWatch()

    def attach(self) -> None:
        for watched in self._watched:
            module = watched.named.module
            self._calls.before(module, self._shield.around(self._before, watched))
            self._calls.after(
                module, self._shield.around(self._after, watched), even_if_raised=True
            )

    def detach(self) -> None:
        self._calls.remove()

    def gather(self) -> None:
        """Gives the sampler the gradients that have been measured so far."""
        gradients, problem = self._sampler.meter.take_gradients()
        for token, measurement in gradients:
            key, sharing = self._tokens[token]
            self._sampler.put(key, measurement, sharing)
        if problem:
            text = f"the monitor has left out a module's gradient: {first_line(problem)}"
            self._shield.warn_once("module gradient", text)

    def end_step(self) -> None:
        self._sampler.meter.end_step()
        self.gather()
        self._tokens.clear()
        self._chunks = [_Chunk(root_is_called=chunk.root_is_called) for chunk in self._chunks]
        for watched in self._watched:
            watched.open.clear()
            watched.graphless.clear()

    def _before(self, watched: _Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        chunk = self._chunks[watched.named.stage]
        watched.open.append(None)
        chunk.depth += 1
        if torch._C._current_graph_task_id() == -1:
            call = self._new_call(watched, chunk)
        elif watched.graphless and torch.is_grad_enabled():
            call = watched.graphless.popleft()
            call.recomputed = True
        else:
            call = None
        if call is None:
            return
        watched.open[-1] = call
        inputs = inputs_of(args, kwargs) if watched.measured else []
        # Now, since a module may overwrite them.
        self._measure(watched, call, "input", inputs)
        if torch.is_grad_enabled():
            wanted = inputs if self._backward else []
            tensors, call.input_tokens = self._expect(watched, call, "input", wanted)
            call.edges = _capture.ModuleEdges(tensors)
        elif self._backward:
            watched.graphless.append(call)

    def _after(self, watched: _Watched, _args: object, _kwargs: object, result: Any) -> None:
        if not watched.open:  # An earlier hook has raised.
            return
        chunk = self._chunks[watched.named.stage]
        chunk.depth -= 1
        call = watched.open.pop()
        if call is None or result is None:
            return
        outputs = outputs_of(result)
        self._measure(watched, call, "output", outputs)
        # The outermost call is always watched, to tell when its backward pass has come.
        if call.edges is not None and (self._backward or chunk.depth == 0):
            tensors, tokens = self._expect(watched, call, "output", outputs)
            self._sampler.meter.watch(call.edges, tensors, call.input_tokens, tokens)
            call.edges = None

    def _new_call(self, watched: _Watched, chunk: _Chunk) -> _Call | None:
        named = watched.named
        if chunk.depth == 1:
            chunk.root_is_called |= watched.root
            chunk.muted = watched.root and not torch.is_grad_enabled()
            # A job may call the root's parts and never the root.
            again = not chunk.root_is_called and named.name in chunk.calls
            chunk.due = watched.root or again or chunk.started == 0
        if chunk.muted or not named.module.training:
            return None
        if chunk.due:
            chunk.due = False
            self._begin_micro_batch(chunk, named.stage)
        earlier = chunk.calls[named.name]
        chunk.calls[named.name] += 1
        name = f"{named.name}.call_{earlier}" if earlier else named.name
        return _Call(name, (chunk.started - 1) % self._micro_batches, recomputed=False)

    def _begin_micro_batch(self, chunk: _Chunk, stage: int) -> None:
        arrivals = self._sampler.meter.arrivals()
        if chunk.started and self._micro_batches == 1 and arrivals == chunk.arrivals:
            return  # The model is called again for the same loss.
        micro_step = chunk.started % self._micro_batches
        if chunk.started >= self._micro_batches:
            # The iteration before did not reach the optimizer, and does not count.
            self.gather()
            samples = self._sampler.samples
            for key in [k for k in samples if k.stream in STREAMS and k[3:] == (stage, micro_step)]:
                del samples[key]
        chunk.started += 1
        chunk.arrivals = arrivals
        chunk.calls.clear()

    def _measure(self, watched: _Watched, call: _Call, slot: str, items: list[Any]) -> None:
        if not (self._forward and watched.measured) or call.recomputed:
            return
        only = watched.named.items.get(slot)
        for i, item in enumerate(items):
            if only is None or i == only:
                name = f"{call.name}.{slot}_{i}" if len(items) > 1 else f"{call.name}.{slot}"
                key = Key(Stream.ACTIVATION, name, "actv", watched.named.stage, call.micro_step)
                if isinstance(item, torch.Tensor):
                    self._sampler.take(key, item, _sharing(item))
                else:
                    self._sampler.skip(key)

    def _expect(
        self, watched: _Watched, call: _Call, slot: str, items: list[Any]
    ) -> tuple[list[torch.Tensor], list[int]]:
        """The items that have a gradient, each with its token."""
        only = watched.named.items.get(f"{slot}_grad")
        tensors, tokens = [], []
        for i, item in enumerate(items):
            if not (isinstance(item, torch.Tensor) and item.requires_grad):
                continue
            wanted = self._backward and watched.measured and (only is None or i == only)
            tensors.append(item)
            tokens.append(len(self._tokens) if wanted else -1)
            if wanted:
                name = f"{call.name}.{slot}_{i}" if len(items) > 1 else f"{call.name}.{slot}"
                stage = watched.named.stage
                key = Key(Stream.ACTIVATION_GRADIENT, name, "actv_grad", stage, call.micro_step)
                self._tokens.append((key, _sharing(item)))
        return tensors, tokens

"""Notes the graphs that torch.compile makes, whether or not capture is on.

A graph is there only while it is compiled, which may be long before a step is captured. Nothing
here changes what is compiled, or any key of torch's caches.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from probe import _capture, _imports
from probe._regions import extensions, inductor_graphs
from probe._regions.compiled import CompiledFunction
from probe._regions.compiled_call import Backend
from probe._regions.dynamo_graph import DynamoGraph, location_of
from probe._regions.program import flatten

# What torch.compile has returned for the job's functions.
ENTRIES: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
on_entry: Callable[[Callable[..., Any]], None] | None = None  # Is told of each further one.


class _Thread(threading.local):
    compiling: bool = False
    has_compiled: bool = False


_thread = _Thread()


@contextlib.contextmanager
def _harmless() -> Iterator[None]:
    """A graph that probe fails to note is a gap later, and must not stop its compilation."""
    with contextlib.suppress(Exception):
        yield


def _replace(owner: Any, path: str, around: Callable[..., Any]) -> None:
    """`around(original, *args, **kwargs)` takes the place of a function of the compiler."""
    *owners, name = path.split(".")
    for inner in owners:
        owner = getattr(owner, inner, None)
    if inspect.isfunction(original := getattr(owner, name, None)):

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        setattr(owner, name, replacement)


def _function_name() -> str:
    """Of the Python function that Dynamo is compiling."""
    translator = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator
    frame = translator.current_tx()
    name = str(getattr(frame.f_code, "co_qualname", frame.f_code.co_name))
    # A module's own `forward` is often inlined into a decorator, or into a wrapper of torch's.
    in_torch = frame.f_globals.get("__name__", "").startswith("torch.")
    if in_torch or frame.f_code.co_flags & inspect.CO_VARARGS:
        for local in flatten(list(frame.f_locals.values())):
            owner = getattr(local, "__self__", local)
            if isinstance(owner, torch.nn.Module):
                return f"{type(owner).__name__}.forward"
    return name.rpartition("<locals>.")[2]


def _region_for(module: torch.fx.GraphModule, backend: Backend) -> CompiledFunction | None:
    with _harmless():
        return CompiledFunction(_function_name(), DynamoGraph(module), backend)
    return None


def _watched(function: Any, region: CompiledFunction | None) -> Any:
    if region is None:
        return function
    watcher = region.watch

    @functools.wraps(function)
    def watched(*inputs: Any) -> Any:
        return _capture.watch(watcher, function, *inputs)

    # Dynamo would take the copy of this attribute as leave to call the function directly.
    vars(watched).pop("_torchdynamo_orig_callable", None)
    return watched


def _compile_with(
    backend: Backend, module: torch.fx.GraphModule, compile: Callable[[], Any]
) -> Any:
    if _thread.compiling:  # Inductor calls itself again with its options applied, and AOTAutograd.
        return compile()
    region = _region_for(module, backend)
    _thread.compiling = _thread.has_compiled = True
    try:
        function = compile()
    finally:
        _thread.compiling = False
    return _watched(function, region) if inspect.isfunction(function) else function


def _compile_with_inductor(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    options = kwargs.get("config_patches") or {}
    settings = sys.modules["torch._inductor.config"]
    falls_back = options.get("fallback_random", settings.fallback_random)
    backend = Backend.INDUCTOR_WITH_EAGER_DRAWS if falls_back else Backend.INDUCTOR
    return _compile_with(
        backend, args[0] if args else kwargs["model_"], lambda: original(*args, **kwargs)
    )


def _compile_with_aot(
    original: Callable[..., Any], backend: Any, gm: Any, *args: Any, **kwargs: Any
) -> Any:
    """For `aot_eager`, and for vendors' back ends that are built on AOTAutograd as it is."""
    return _compile_with(Backend.OTHER, gm, lambda: original(backend, gm, *args, **kwargs))


def _compile_with_any(original: Callable[..., Any], output: Any, gm: Any, *args: Any) -> Any:
    """For the other back ends. What is torch's own, or is a graph, runs only the dispatcher."""
    region = _region_for(gm, Backend.OTHER)
    _thread.has_compiled = False
    function = original(output, gm, *args)
    is_graph = isinstance(getattr(function, "__self__", function), torch.fx.GraphModule)
    if (
        _thread.has_compiled
        or is_graph
        or str(getattr(function, "__module__", "")).startswith("torch.")
    ):
        return function
    return _watched(function, region)


def _compile_aten_graph(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    noted = None
    with _harmless():  # Inductor's passes change the graph in place.
        module = args[0]
        nodes = list(module.graph.nodes)
        noted = inductor_graphs.Text(
            module.print_readable(print_output=False),
            {x.target: getattr(module, x.target, None) for x in nodes if x.op == "get_attr"},
            {node.name: location_of(node) for node in nodes},
        )
    result = original(*args, **kwargs)
    if noted is not None:
        with _harmless():
            inductor_graphs.note(result, noted)
    return result


def _load_from_cache(original: Callable[..., Any], entry: Any, *args: Any, **kwargs: Any) -> Any:
    """A hit in AOTAutograd's cache compiles no graph, and has kept the text of each."""
    with _harmless():
        for loadable, text in (
            (entry.compiled_fw, entry.aot_forward_graph_str),
            (entry.compiled_bw, entry.aot_backward_graph_str),
        ):
            if loadable is not None and text:
                inductor_graphs.note_cached(_cache_key(loadable), text)
    return original(entry, *args, **kwargs)


def _cache_key(loadable: Any) -> str:
    if hasattr(loadable, "fx_graph_cache_info"):
        return str(loadable.fx_graph_cache_info[0])
    if hasattr(loadable, "result"):
        return str(loadable.result._fx_graph_cache_key)
    return str(loadable.fx_graph_cache_key)


def _make_entry(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    entry = original(*args, **kwargs)
    if inspect.isfunction(entry) and getattr(args[0], "callback", None):
        ENTRIES.add(entry)
        if on_entry is not None:
            on_entry(entry)
    return entry


def _import_extension(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    built = original(*args, **kwargs)
    if inspect.ismodule(built):
        extensions.BUILT.add(built)
    return built


def _hook_inductor(module: ModuleType) -> None:
    _replace(module, "compile_fx", _compile_with_inductor)
    _replace(module, "_compile_fx_inner", _compile_aten_graph)


def install() -> None:
    """Imports no part of the compiler. Call it once."""
    _imports.when_imported("torch._inductor.compile_fx", _hook_inductor)
    for module, path, around in (
        ("torch._dynamo.eval_frame", "_TorchDynamoContext.__call__", _make_entry),
        ("torch._dynamo.backends.common", "AotAutograd.__call__", _compile_with_aot),
        ("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", _compile_with_any),
        ("torch.utils.cpp_extension", "_import_module_from_library", _import_extension),
    ):
        _imports.when_imported(module, functools.partial(_replace, path=path, around=around))
    # The second is where torch 2.7 has it.
    for module, name in (
        ("aot_autograd_result", "GenericAOTAutogradResult"),
        ("autograd_cache", "AOTAutogradCacheEntry"),
    ):
        hook = functools.partial(
            _replace, path=f"{name}.wrap_post_compile", around=_load_from_cache
        )
        _imports.when_imported(f"torch._functorch._aot_autograd.{module}", hook)

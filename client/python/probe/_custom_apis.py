"""Wraps the functions that a job registers as APIs."""

import functools
import inspect
from typing import Any

import torch

from probe import _capture
from probe._regions import forward_tape, functions

# None stands for an attribute that is inherited, and so is restored by deleting ours.
_originals: dict[tuple[int, str], Any] = {}
# Each API that has ever been registered, by name, and whether it has been called.
CALLED: dict[str, bool] = {}


def register(module: object, api: str | None, api_prefix: str | None) -> None:
    if not isinstance(api, str):
        raise TypeError(f"api must be the name of a function, not {type(api).__name__}")
    function = getattr(module, api)
    prefix = getattr(module, "__name__", "Custom") if api_prefix is None else api_prefix
    if not isinstance(prefix, str):
        raise TypeError(f"api_prefix must be a string, not {type(prefix).__name__}")
    if (id(module), api) in _originals:
        return
    name = f"{prefix}.{api}"
    CALLED.setdefault(name, False)

    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        CALLED[name] = True
        if not _capture.Region.wanted():
            return _capture.call_api(name, function, args, kwargs)
        with (
            forward_tape.as_one_node(name, args, kwargs) as results,
            functions.registered_api(name, args, kwargs, results),
        ):
            results.append(_capture.call_api(name, function, args, kwargs))
        return results[0]

    _originals[id(module), api] = vars(module).get(api)
    bound = isinstance(inspect.getattr_static(module, api, None), staticmethod | classmethod)
    setattr(module, api, staticmethod(recorded) if bound and inspect.isclass(module) else recorded)


def doubts() -> list[str]:
    """One sentence for each registered API that has not been called."""
    return [
        f"the registered API {name!r} was never called outside compiled code, so it was not "
        "recorded; code that imported the function before it was registered bypasses probe"
        for name, called in CALLED.items()
        if not called
    ]


def restore(module: object, api: str | None) -> None:
    if api is None or (id(module), api) not in _originals:
        return
    if (original := _originals.pop((id(module), api))) is None:
        delattr(module, api)
    else:
        setattr(module, api, original)

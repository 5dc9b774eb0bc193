"""What checking APIs and fixing them have in common."""

from __future__ import annotations

import abc
import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from probe import _capture, _identity
from probe._free_benchmark.notes import counted, say
from probe._free_benchmark.rerun import Call, NoVerdict, tensors_of

_TORCH_PREFIXES = ("Functional.", "Tensor.", "Torch.", "VF.", "NPU.")
_UNINITIALISED = re.compile(r"(Torch|Tensor|NPU)\.(empty|resize)")
_COMMUNICATES = re.compile(
    r"NPU\..*(all_?reduce|all_?gather|reduce_scatter|all_?to_?all|distribute)"
)


class ApiHandler(abc.ABC):
    """Gets each selected call from capture's hooks, makes it, and returns its own result."""

    def __init__(self, keys: dict[str, Any]) -> None:
        self.mode: str = keys["pert_mode"]
        self.backward: bool = keys["fuzz_stage"] == "backward"
        self.step = 0
        self._names_its_apis: bool = keys["names_apis"]
        self._left_alone: Counter[str] = Counter()  # By reason.
        self._troubled: set[str] = set()

    @abc.abstractmethod
    def after(
        self, api: str, index: int, call: Call, inputs: list[torch.Tensor], result: object
    ) -> None:
        """May raise anything. `inputs` are the job's own, in the order of the call's."""

    @abc.abstractmethod
    def outcome(self) -> str: ...

    def begin(self) -> None:
        # Inside a compiled function, torch.compile would take the handler for the job's code.
        _capture.set_api_handler(torch.compiler.disable(self._handle))

    def move_to(self, step: int) -> None:
        self.step = step

    def close(self) -> None:
        say(self.outcome())
        for reason, calls in (+self._left_alone).most_common():
            say(f"left {counted(calls, 'call')} alone because {reason}")

    @contextlib.contextmanager
    def harmlessly(self, api: str, counts: bool = True) -> Iterator[None]:
        """With `counts`, a call whose body raises is one that was left alone."""
        try:
            yield
        except NoVerdict as reason:
            self._left_alone[str(reason)] += counts
        except Exception as error:
            self._left_alone["running them again raised an error"] += counts
            if api not in self._troubled:
                self._troubled.add(api)
                first_line = str(error).partition("\n")[0]
                say(f"warning: running {api} again raised {type(error).__name__}: {first_line}")

    def _handle(
        self,
        api: str,
        index: int,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        call = None
        with self.harmlessly(api):
            self._require_repeatable(api)
            inputs = tensors_of(args, kwargs)
            if not self.backward or (
                torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
            ):
                call = Call(function, args, kwargs, park=self.backward)
        result = function(*args, **kwargs)
        if call is not None and result is not NotImplemented:
            with self.harmlessly(api):
                call.returned(result)
                self.after(api, index, call, inputs, result)
        return result

    def _require_repeatable(self, api: str) -> None:
        if _UNINITIALISED.match(api):
            raise NoVerdict("their results are uninitialised")
        if _COMMUNICATES.match(api):
            raise NoVerdict("they communicate")
        if not (
            api.startswith(_TORCH_PREFIXES) or self._names_its_apis or _identity.world_size() == 1
        ):
            raise NoVerdict('they are registered APIs, which may communicate; see "list"')

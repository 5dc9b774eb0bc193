"""Drives the debugger in a job that `probe exec` started.

It is loaded by its path as the import of torch ends. That may be in the middle of the import of
probe, which it therefore leaves until capture begins. What it imports of probe is loaded with it.
"""

import atexit
import functools
import importlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from probe._events.modules import NextModuleCall
from probe._events.optimizers import Step, StepSubscriber, StepWatch
from probe._imports import when_imported

# A process that has loaded one of these may well leave the training to its children.
_LAUNCHERS = ("multiprocessing.popen_", "torch.distributed.launcher")
# The classes that hold a trainer's callbacks, and the modules of probe that have one for them.
_TRAINERS = {
    ("transformers.trainer_callback", "CallbackHandler"): "probe.huggingface",
    ("lightning.pytorch.trainer.trainer", "Trainer"): "probe.lightning",
    ("pytorch_lightning.trainer.trainer", "Trainer"): "probe.lightning",
}


def _say(text: str) -> None:
    print(f"probe: {text}", file=sys.stderr)


def _wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    """Makes each call of a method go through `around(original, *args, **kwargs)`."""
    setattr(owner, name, _wrapped(getattr(owner, name), around))


def _wrapped(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        return around(original, *args, **kwargs)

    return wrapper


def _give_callbacks(holder: str, integration: str, module: object) -> None:
    """Has each trainer get probe's callback as it is made."""

    def made(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        importlib.import_module(integration)._add_for_exec(args[0])

    _wrap(getattr(module, holder), "__init__", made)


class _Driver(StepSubscriber):
    """Begins capture at the first call of a module, and ends a step when all optimizers have."""

    def __init__(self) -> None:
        self._begun = False
        # The debugger's own start, stop and step, for as long as this drives them.
        self._controls: dict[str, Callable[[], None]] = {}
        self._session: Any = None
        self._next_forward = NextModuleCall()
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._has_model = False
        self._trainer_counts = False

    def install(self) -> None:
        # A step that a scaler skips is counted, so that steps stay the job's iterations.
        StepWatch(self).include_scalers()
        _wrap(Optimizer, "__init__", self._optimizer_made)
        _wrap(torch.amp.GradScaler, "update", self._scaler_update)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._parameter_made)
        for (module, holder), integration in _TRAINERS.items():
            when_imported(module, functools.partial(_give_callbacks, holder, integration))
        self._next_forward.arm(self.begin)
        atexit.register(self._explain_silence)

    def begin(self) -> None:
        if not self._begun and self._take_controls():
            self._control("start")
            self._session.steps_by_optimizer = not self._session.settings["follows_dataloader"]

    def yield_to_trainer(self) -> bool:
        """Stops counting steps. Returns whether the trainer's callback is to count them instead."""
        if not self._begun:
            self._take_controls()
        self._next_forward.disarm()
        if self._controls:
            self._control("stop")
            self._session.steps_by_optimizer = False
            self._controls, self._trainer_counts = {}, True
        return self._trainer_counts

    def _take_controls(self) -> bool:
        """Returns whether this is to start, stop and step the debugger."""
        self._begun = True
        self._next_forward.disarm()
        debugger = importlib.import_module("probe").PrecisionDebugger
        if "PROBE_EXEC_FIX" in os.environ:  # It holds to the end, so there are no steps to count.
            debugger().start()
            return False
        own = debugger._instance
        if own is not None and "PROBE_CHECK" not in os.environ:
            _say("the script has its own PrecisionDebugger, and that one's config applies")
            return False
        if own is not None and own._session.ever_started:
            return False
        self._session = debugger(os.environ["PROBE_EXEC_CONFIG"])._session
        for name in ("start", "stop", "step"):
            self._controls[name] = getattr(debugger, name)
            setattr(debugger, name, staticmethod(_wrapped(self._controls[name], self._stand_back)))
        return True

    def _control(self, name: str) -> None:
        if self._controls:
            self._controls[name]()

    def _stand_back(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._controls:
            _say("the script calls PrecisionDebugger itself, so from here on it counts the steps")
            self._control("stop")
            self._controls = {}
            self._session.steps_by_optimizer = False
            self._session.count_steps_anew()
        return original(*args, **kwargs)

    def _parameter_made(self, *_: object) -> None:
        self._has_model = True

    def _optimizer_made(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self._optimizers.add(args[0])
        if not self._has_model:  # Then there will be no module call to wait for.
            self.begin()

    def _end_step(self) -> None:
        self._next_forward.disarm()
        self._stepped.clear()
        self._control("step")
        # Capture that is on goes on, and a start would give the job's last, empty step a folder.
        if self._controls and not importlib.import_module("probe._capture").is_on():
            self._control("start")

    def step_begins(self, step: Step) -> None:
        if step.nested:  # It is part of the outer one.
            if step.optimizer not in self._stepped:
                self._optimizers.discard(step.optimizer)
            return
        self.begin()
        if step.optimizer in self._stepped:
            self._end_step()
        self._stepped.add(step.optimizer)
        if self._controls:
            self._session.note_optimizer_step()

    def step_ends(self, step: Step) -> None:
        if step.nested:
            return
        if not step.by_scaler and self._optimizers <= self._stepped:
            self._end_step()
        else:
            self._next_forward.arm(self._end_step)

    def _scaler_update(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if self._stepped:
            self._end_step()

    def _explain_silence(self) -> None:
        launches = any(name.startswith(_LAUNCHERS) for name in sys.modules)
        own = getattr(
            getattr(sys.modules.get("probe"), "PrecisionDebugger", None), "_instance", None
        )
        if os.environ.get("PROBE_EXEC_PID") == str(os.getpid()) and not (own or launches):
            _say("this process called no module, so it captured nothing; see --from-import")


driver = _Driver()


def install() -> None:
    driver.install()
    # If it is probe that imports torch, there is no debugger yet.
    if os.environ.get("PROBE_EXEC_FROM") == "import" and "probe" not in sys.modules:
        driver.begin()

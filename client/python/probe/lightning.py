"""probe for PyTorch Lightning. docs/trainers.md is the manual."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

from probe._trainer_steps import TrainerSteps


def _callback_classes() -> tuple[type, ...]:
    """Lightning comes under two names, and the Trainer of each takes only its own callbacks."""
    names = ("lightning.pytorch", "pytorch_lightning")
    installed = [name for name in names if importlib.util.find_spec(name.partition(".")[0])]
    return tuple(importlib.import_module(name).Callback for name in installed or names[:1])


class ProbeCallback(*_callback_classes()):  # type: ignore[misc]
    """Captures training steps under the Trainer's own numbers, and leaves validation out.

    The arguments are those of PrecisionDebugger. Step n is the one that begins when `global_step`
    is n, with all of its accumulated batches.
    """

    def __init__(self, config_path: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        self._steps = TrainerSteps({"config_path": config_path, **arguments})

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._steps.attach(pl_module)

    def on_train_batch_start(self, trainer: Any, *_: object, **__: object) -> None:
        self._steps.begin(trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_: object, **__: object) -> None:
        self._steps.end(trainer.global_step)

    def on_train_epoch_end(self, trainer: Any, *_: object, **__: object) -> None:
        self._steps.end(trainer.global_step)  # A module may end its epoch as a batch begins.


def _add_for_exec(trainer: Any) -> None:
    """Gives the trainer one, unless it has one of the user's."""
    if not any(isinstance(callback, ProbeCallback) for callback in trainer.callbacks):
        callback = ProbeCallback()
        callback._steps = TrainerSteps(None)
        trainer.callbacks.insert(0, callback)  # So that a checkpoint is no part of the step.

"""probe for the Hugging Face Trainer. docs/trainers.md is the manual."""

from __future__ import annotations

import os
from typing import Any

from transformers import TrainerCallback

from probe._trainer_steps import TrainerSteps


class ProbeCallback(TrainerCallback):  # type: ignore[misc]
    """Captures training steps under the Trainer's own numbers, and leaves evaluation out.

    The arguments are those of PrecisionDebugger. Step n is the one that begins when `global_step`
    is n, with all of its accumulated batches.
    """

    def __init__(self, config_path: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        self._steps = TrainerSteps({"config_path": config_path, **arguments})

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._steps.attach(kwargs["model"])

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._steps.begin(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._steps.end(state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._steps.end(state.global_step)  # An epoch may end in the middle of a step.


def _add_for_exec(handler: Any) -> None:
    """Gives a trainer's CallbackHandler one, unless it has one of the user's."""
    if not any(isinstance(callback, ProbeCallback) for callback in handler.callbacks):
        callback = ProbeCallback()
        callback._steps = TrainerSteps(None)
        handler.callbacks.append(callback)

"""Task free_benchmark. docs/free-benchmark.md describes it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Protocol

from probe import _capture
from probe._free_benchmark.api_check import ApiCheck
from probe._free_benchmark.api_fix import ApiFix
from probe._free_benchmark.operator_fix import OperatorFix


class Task(Protocol):
    def begin(self) -> None:
        """Once, before the first step of a process whose rank is selected."""

    def move_to(self, step: int) -> None: ...

    def close(self) -> None:
        """Says what was done, and what was not."""


def create(settings: _capture._Settings) -> Task | None:
    """None under another task. Raises ValueError if what the config names cannot be had."""
    if settings["tool"] != "free_benchmark":
        return None
    keys = json.loads(settings["tool_section"])
    if keys["fix_ops"] or keys["fix_from"]:
        return OperatorFix(keys)
    if keys["handler_type"] == "fix":
        return ApiFix(keys)
    return ApiCheck(keys, Path(os.fsdecode(settings["dump_path"])))

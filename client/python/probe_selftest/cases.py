"""What the selftest's two jobs tell the program that runs them. It needs no torch."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["pass", "FAIL", "could not tell", "not run"]


@dataclass
class Case:
    """One line of the report."""

    name: str
    # What the job itself has found. The verdicts of the steps may make it worse.
    outcome: Outcome = "pass"
    detail: str = ""
    steps: list[int] = field(default_factory=list)
    # Its steps may have calls that cannot be replayed, such as those with sparse tensors.
    may_skip: bool = False
    # The operator whose kernel was made faulty, and which must therefore fail.
    planted: str = ""

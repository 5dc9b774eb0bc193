"""Find the operator that computes wrong numbers, on your real tensors, while training runs."""

from probe._answers import Alert, Call, Gap, Reading, Result, Run, Summary, TensorSummary
from probe._client import Client, ClientError, IncompleteError, NotFoundError
from probe._comparing import (
    CompareError,
    GradComparator,
    compare,
    compare_distributed,
    merge_result,
)
from probe._debugger import PrecisionDebugger, module_dump, module_dump_end
from probe._dispatch import PtdbgDispatch, check_operators
from probe._events import data_parallel as _data_parallel
from probe._failures import Failure, WrongResultError
from probe._references import reference
from probe._regions import compiler_hooks as _compiler_hooks
from probe._seeding import seed_all
from probe._session import ConfigError
from probe.monitor import TrainerMon, csv2tensorboard_by_step

_compiler_hooks.install()
_data_parallel.install()

__all__ = [
    "Alert",
    "Call",
    "Client",
    "ClientError",
    "CompareError",
    "ConfigError",
    "Failure",
    "Gap",
    "GradComparator",
    "IncompleteError",
    "NotFoundError",
    "PrecisionDebugger",
    "PtdbgDispatch",
    "Reading",
    "Result",
    "Run",
    "Summary",
    "TensorSummary",
    "TrainerMon",
    "WrongResultError",
    "check_operators",
    "compare",
    "compare_distributed",
    "csv2tensorboard_by_step",
    "merge_result",
    "module_dump",
    "module_dump_end",
    "reference",
    "seed_all",
]

"""The monitor's config. common/config/monitor_config.cc checks the file, and has the defaults."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe import _capture
from probe._session import ConfigError, warn
from probe.monitor._folders import TimeRange
from probe.monitor._route import Route
from probe.monitor._server_output import ServerKeys

_NUMERIC_OPS = ("norm", "mean", "min", "max", "zeros", "nans", "id")
_DESCRIPTIONS = ("shape", "dtype")


@dataclass
class Config:
    typed: dict[str, Any]  # The file as it is.
    targets: dict[str, dict[str, int]]  # For each, the one item that a slot is limited to.
    module_ranks: list[list[int]]  # The first and the last of each range.
    start_step: int
    step_interval: int
    collect_times: int
    xy_distribution: bool
    all_xy: bool
    forward_only: bool
    backward_only: bool
    wg_distribution: bool
    monitor_mbs_grad: bool
    param_distribution: bool
    mv_distribution: bool
    ur_distribution: bool
    mg_direction: bool
    cc_enable: bool
    cc_pre_hook: bool
    cc_log_only: bool
    cc_codeline: list[str]
    stack_info: bool
    print_struct: bool
    ops: list[str]
    eps: float
    format: str
    ndigits: int
    step_count_per_record: int
    squash_name: bool
    append_output: list[str]
    rules: list[dict[str, Any]]
    dump_alerts: bool
    server: ServerKeys | None
    dynamic_on: bool

    def writers(self, world_size: int) -> list[int]:
        """The ranks that write."""
        ranges = self.module_ranks or [[0, world_size]]
        return sorted({r for a, b in ranges for r in range(a, min(b + 1, world_size))})


def known_ops(ops: Iterable[str], origin: str) -> list[str]:
    """Without unknown or repeated names, with a numeric one, and with shape and dtype."""
    known = (*_NUMERIC_OPS, *_DESCRIPTIONS)
    asked = [ops] if isinstance(ops, str) else list(ops)
    for op in asked:
        if op not in known:
            warn(f"{origin} has {op!r}, which is none of {', '.join(known)} and is left out")
    kept = [op for op in asked if op in known]
    return list(dict.fromkeys([*([] if numeric(kept) else ["norm"]), *kept, *_DESCRIPTIONS]))


def numeric(ops: Iterable[str]) -> tuple[str, ...]:
    return tuple(op for op in ops if op in _NUMERIC_OPS)


def read_text(path: Path) -> str:
    """Raises ConfigError."""
    try:
        return _capture.read_config_text(os.fsencode(path)).decode(errors="surrogateescape")
    except ValueError as error:
        raise ConfigError(str(error)) from None


def parse(text: str, path: Path, quiet: bool = False) -> Config:
    """Raises ConfigError. Unless it is `quiet`, prints the warnings."""
    try:
        data = text.encode(errors="surrogateescape")
        fields = json.loads(_capture.read_monitor_config(data, os.fsencode(path)))
    except ValueError as error:
        raise ConfigError(str(error)) from None
    warnings = fields.pop("warnings")
    if fields["server"] is not None:
        fields["server"] = ServerKeys(Route.to(data, path), **fields["server"])
    config = Config(**fields)
    for pattern in config.cc_codeline:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ConfigError(
                f'{path}: "cc_distribution.cc_codeline" has {pattern!r}, which is not a regular '
                f"expression: {error}"
            ) from None
    if config.append_output:
        try:
            if len(config.append_output) != 2:
                raise ValueError("it must be empty, or the first and the last time tag")
            TimeRange(*config.append_output)
        except ValueError as error:
            raise ConfigError(f'{path}: "append_output" is invalid: {error}') from None
    if not quiet:
        for line in warnings:
            warn(line)
        config.ops = known_ops(config.ops, f'{path}: "ops"')
    return config

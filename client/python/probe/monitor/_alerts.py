"""The alert rules, and the file in which a rank's alerts are kept."""

import contextlib
import json
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.distributed as dist

from probe import _identity
from probe._text import printable
from probe.monitor import _folders
from probe.monitor._job import Job, has_peers
from probe.monitor._readings import Alert, Monitoring, Reading

_DECAY = 0.99
_FEW_ELEMENTS = 64
_PRINTED_A_STEP = 10


@dataclass(slots=True)
class _History:
    count: int = 0
    average: float = 0.0
    # Falls are held against this, since norms decline and waver in healthy training.
    low: float = 0.0


class _Turbulence:
    name = "AnomalyTurbulence"

    def __init__(self, threshold: float, warmup_steps: int) -> None:
        self._factor, self._warmup = 1 + threshold, warmup_steps
        self._histories: dict[tuple[str, str], _History] = {}

    def test(
        self, reading: Reading, tag: str, op: str, value: float
    ) -> tuple[str, float | None] | None:
        """Returns what is wrong with the value, and what it was held against."""
        size = abs(value)
        if op not in ("norm", "mean") or math.isnan(size):
            return None
        history = self._histories.get((tag, op))
        if history is None:
            # What begins as zeros, as a bias does, has no scale until it moves.
            if not 0 < size < math.inf:
                return None
            history = self._histories[tag, op] = _History()
        average, found = history.average, None
        if history.count >= self._warmup:
            if size > average * self._factor:
                found = (f"over {self._factor:g} times its average", average)
                # So that one spike does not hide the next.
                size = average * self._factor
            elif op == "norm":  # A mean may cross 0, and so may the norm of a few elements.
                fall = self._factor if reading.elements >= _FEW_ELEMENTS else self._factor**2
                if size * fall < history.low:
                    found = (f"under 1/{fall:g} of its recent low", history.low)
        if size < math.inf:
            history.count += 1
            history.average += (size - average) * max(1 - _DECAY, 1 / history.count)
            history.low = min(size, history.low / _DECAY or size)
        return found


class _NonFinite:
    name = "AnomalyNan"

    def __init__(self, threshold: float | None) -> None:
        self._limit = threshold

    def test(
        self, reading: Reading, _: str, op: str, value: float
    ) -> tuple[str, float | None] | None:
        if op == "nans" and value > 0:
            return "not 0", None
        if math.isnan(value):
            # The mean of no elements is NaN too, and says nothing.
            figures = reading.statistics
            return ("not a number", None) if figures and figures.non_finite_count else None
        if math.isinf(value):
            return "not finite", None
        if self._limit is not None and abs(value) > self._limit:
            return "beyond the threshold", self._limit
        return None


class Rules:
    def __init__(self, rules: list[dict[str, Any]], rank: int) -> None:
        self._rank = rank
        self._rules: list[_Turbulence | _NonFinite] = [
            _Turbulence(rule["threshold"], rule["warmup_steps"])
            if rule["name"] == _Turbulence.name
            else _NonFinite(rule["threshold"])
            for rule in rules
        ]

    def judge(self, step: Monitoring) -> None:
        """Fills in the step's alerts, and prints the earliest."""
        for position, reading in enumerate(step.readings if self._rules else ()):
            if reading.statistics is None:
                continue
            tag = reading.tag(self._rank)
            ops = reading.ops or step.ops
            for op, value in zip(ops, reading.values(ops), strict=True):
                decided = False
                # Every rule sees the value, to keep its history.
                for rule in self._rules:
                    if (found := rule.test(reading, tag, op, value)) and not decided:
                        decided, (problem, expected) = True, found
                        text = f"{rule.name}: {op} of {tag} at step {step.step} is {value:.6g}, "
                        text += problem if expected is None else f"{problem} of {expected:.6g}"
                        step.alerts.append(Alert(position, rule.name, op, value, expected, text))
        for alert in step.alerts[:_PRINTED_A_STEP]:
            print(f"probe: alert: {printable(alert.message)}", file=sys.stderr)
        if (more := len(step.alerts) - _PRINTED_A_STEP) > 0:
            print(f"probe: alert: {more:,} more at step {step.step}", file=sys.stderr)


def _anomaly_path(base: Path, rank: int) -> Path:
    return base / "anomaly_detected" / f"rank{rank}" / "anomaly.json"


def _set_aside(path: Path) -> None:
    """Gives a file that has alerts a name that anomaly_processor does not read."""
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes().strip(b"{} \n"):
            kept = f"anomaly-before-{_folders.time_tag()}-{os.urandom(2).hex()}.json"
            path.rename(path.with_name(kept))


def set_aside_idle_ranks(base: Path, job: Job, writers: list[int]) -> None:
    """The files of an earlier job's ranks that in this one do not write, or do not exist."""
    if job.rank not in writers:
        _set_aside(_anomaly_path(base, job.rank))
    elif job.rank == writers[0] and _identity.knows_world_size():
        for path in base.glob("anomaly_detected/rank*/anomaly.json"):
            rank = path.parent.name.removeprefix("rank")
            if rank.isdecimal() and int(rank) >= job.world_size:
                _set_aside(path)


class AnomalyFile:
    """An output that lasts as long as the monitor, whatever configs that goes through."""

    _END = b"\n}\n"

    def __init__(self, base: Path, job: Job, continues: bool) -> None:
        self._path = _anomaly_path(base, job.rank)
        self._job = job
        self._stage, self._mates = 0, [job.rank]
        if has_peers():
            group = job.pipeline_group or dist.group.WORLD
            self._stage, self._mates = dist.get_rank(group), dist.get_process_group_ranks(group)
        if not (continues and self._path.exists() and self._path.read_bytes().endswith(self._END)):
            _set_aside(self._path)
            _folders.write(self._path, b"{" + self._END)

    def write(self, step: Monitoring) -> None:
        """Adds to the object in place, so that the cost does not grow with the run."""
        if not step.alerts:
            return
        lines = ",\n".join(self._entry(step, alert) for alert in step.alerts)
        if not self._path.exists():  # A job that began later has set it aside.
            _folders.write(self._path, b"{" + self._END)
        with self._path.open("r+b") as file:
            file.seek(-len(self._END) - 1, os.SEEK_END)
            empty = file.read(1) == b"{"
            file.write((b"\n" if empty else b",\n") + lines.encode() + self._END)

    def close(self) -> None:
        pass

    def _entry(self, step: Monitoring, alert: Alert) -> str:
        reading, job = step.readings[alert.reading], self._job
        tag = reading.tag(job.rank)
        # What is measured once a step comes after all of its micro-batches.
        once = reading.micro_step is None or reading.ops is not None
        entry = {
            "rank": job.rank,
            "step": step.step,
            "micro_step": job.micro_batches - 1 if once else reading.micro_step,
            "pp_stage": self._stage,
            "group_mates": self._mates,
            "vpp_stage": reading.virtual_stage,
            "call_id": reading.order,
            "tag_name": tag,
            "op": alert.statistic,
            "rule_name": alert.rule,
            "message": alert.message,
        }
        key = f"{tag}_{alert.statistic}_step_{step.step}_call_{reading.order}"
        return f" {json.dumps(key)}: {json.dumps(entry)}"

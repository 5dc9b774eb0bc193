"""Ranks the alerts of all ranks, earliest first. Exits with 1 if there is any, 2 on an error."""

import argparse
import heapq
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe._text import printable
from probe.monitor import _folders

# The order in which a step makes each kind of tensor. Communication has the place between.
_PHASES = {
    "actv": 0,
    **dict.fromkeys(("actv_grad", "acc_grad", "pre_grad"), 1),
    "post_grad": 3,
    **dict.fromkeys(("exp_avg", "exp_avg_sq", "mg_direction", "param_origin"), 4),
    "param_updated": 5,
}
_OTHER_PHASE = 2
_NUMBERS = ("step", "micro_step", "vpp_stage", "pp_stage", "call_id", "rank")

Entry = tuple[str, dict[str, Any]]


def _earliness(item: Entry) -> tuple[int, ...]:
    step, micro_step, virtual_stage, stage, call, rank = (item[1][key] for key in _NUMBERS)
    phase = _PHASES.get(item[1]["tag_name"].rpartition("/")[2], _OTHER_PHASE)
    way = 1 if phase == 0 else -1
    return step, micro_step, phase, way * virtual_stage, way * stage, call, rank


def _entries(path: Path) -> Iterator[Entry]:
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{path} must hold one JSON object")
    for key, entry in entries.items():
        for name, kind in (dict.fromkeys(_NUMBERS, int) | {"tag_name": str}).items():
            if not isinstance(entry, dict) or not isinstance(entry.get(name), kind):
                raise ValueError(f'{path}: the entry {key!r} has no valid "{name}"')
        yield key, entry


def earliest(folder: Path, count: int, steps: list[int]) -> list[Entry]:
    """`folder` is anomaly_detected, or the one above it."""
    paths = sorted(folder.glob("rank*/anomaly.json"))
    paths = paths or sorted(folder.glob("anomaly_detected/rank*/anomaly.json"))
    if not paths:
        raise ValueError(f'{folder} has no rank*/anomaly.json; is "dump" true under "alert"?')
    entries = (e for path in paths for e in _entries(path) if not steps or e[1]["step"] in steps)
    return heapq.nsmallest(count, entries, key=_earliness)


def _steps(text: str) -> list[int]:
    try:
        return [int(part) for part in text.strip().strip("[]").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f'{text!r} is not a list such as "[3, 4]"') from None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m probe.monitor.anomaly_processor", None, __doc__)
    parser.add_argument("-d", "--data_path", type=Path, required=True, help="anomaly_detected")
    parser.add_argument("-o", "--out_path", type=Path, help="for anomaly_analyse.json; default: -d")
    parser.add_argument("-k", "--topk", type=int, default=8, help="how many; default: 8")
    parser.add_argument("-s", "--step", "--step_list", type=_steps, default=[], help='as "[3, 4]"')
    flags = parser.parse_args(arguments)
    if flags.topk < 1:
        parser.error("--topk must be at least 1")
    try:
        found = earliest(flags.data_path, flags.topk, flags.step)
        path = (flags.out_path or flags.data_path) / "anomaly_analyse.json"
        _folders.write(path, json.dumps(dict(found), indent=1).encode() + b"\n")
    except (OSError, ValueError) as error:
        print(f"probe: {printable(str(error))}", file=sys.stderr)
        return 2
    for number, (key, entry) in enumerate(found, 1):
        print(f"{number}. {printable(str(entry.get('message', key)))}")
    if not found:
        print("No alerts.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())

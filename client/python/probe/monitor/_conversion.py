"""Makes TensorBoard's event files of the monitor's CSV files."""

import collections
import csv
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from probe._session import warn
from probe.monitor import _events, _folders
from probe.monitor._csv_output import KEY_COLUMNS, PREFIXES

_OPTIONAL_TYPES = ("other", "adhoc")
_MOST_PROCESSES = 128


def _read(path: Path, steps: dict[int, list[bytes]], origins: dict[tuple[str, int], Path]) -> None:
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = csv.DictReader(file)
        if missing := [c for c in KEY_COLUMNS[:3] if c not in (rows.fieldnames or ())]:
            raise ValueError(f"{path} has no column {missing[0]}")
        ops = [c for c in rows.fieldnames or () if c not in (*KEY_COLUMNS, "shape", "dtype")]
        for row in rows:
            try:
                if None in row or None in row.values():
                    raise ValueError("it has not as many cells as the header")
                # Without the quote that keeps a spreadsheet from reading a formula.
                name = re.sub(r"^'(?= *[-=+@])", "", row["name"])
                series, step = f"vp{int(row['vpp_stage'])}:{name}", int(row["step"])
                series += f":micro{int(row['micro_step'])}" if row.get("micro_step") else ""
                if step < 0:
                    raise ValueError("its step is negative")
                if (series, step) in origins:
                    raise ValueError(f"{series} at step {step} is also in {origins[series, step]}")
                origins[series, step] = path
                given = tuple(op for op in ops if row[op])
                heads = _events.scalar_heads(f"{series}/", given)
                steps[step].append(_events.scalars(heads, [float(row[op]) for op in given]))
            except ValueError as error:
                raise ValueError(f"{path}:{rows.line_num}: {error}") from None


def _convert_rank(folders: list[Path], types: list[str], target: Path) -> int:
    """Returns how many files it read."""
    count = 0
    for kind in types:
        form = re.compile(rf"{kind}_\d+-\d+\.csv")
        paths = [
            p for folder in folders for p in sorted(folder.iterdir()) if form.fullmatch(p.name)
        ]
        steps: dict[int, list[bytes]] = collections.defaultdict(list)
        origins: dict[tuple[str, int], Path] = {}
        for path in paths:
            try:
                _read(path, steps, origins)
            except csv.Error as error:
                raise ValueError(f"{path}: {error}") from None
        if paths:
            earlier = list((target / kind).glob("events.out.tfevents.*"))
            events = b"".join(_events.event(step, steps[step]) for step in sorted(steps))
            _folders.append(_events.new_file(target / kind), events)
            for path in earlier:
                path.unlink()
        count += len(paths)
    return count


def csv2tensorboard_by_step(
    monitor_path: str | os.PathLike[str],
    time_start: str | None = None,
    time_end: str | None = None,
    process_num: int = 1,
    data_type_list: list[str] | None = None,
    output_dirpath: str | os.PathLike[str] | None = None,
) -> Path:
    """Converts the ranks' folders whose time tags lie in the range, and returns where to.

    Raises ValueError for a bad argument or file, and if two files have one name at one step.
    """
    known = list(dict.fromkeys(PREFIXES.values()))
    types = data_type_list or [kind for kind in known if kind not in _OPTIONAL_TYPES]
    if isinstance(types, str) or any(kind not in known for kind in types):
        raise ValueError(f"data_type_list must be a list of {', '.join(known)}, not {types!r}")
    if type(process_num) is not int or not 1 <= process_num <= _MOST_PROCESSES:
        raise ValueError(f"process_num must be from 1 to {_MOST_PROCESSES}, not {process_num!r}")
    base = Path(monitor_path)
    if not base.is_dir():
        raise ValueError(f"monitor_path {base} is not a folder")
    ranks = collections.defaultdict(list)
    for folder in _folders.rank_folders(base, _folders.TimeRange(time_start, time_end)):
        ranks[folder.rank].append(folder.path)
    for rank, paths in ranks.items():
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths)
            warn(f"rank {rank} has {names}, taken as one run; time_start and time_end can choose")
    target = Path(output_dirpath or base / f"{_folders.time_tag()}-csv2tensorboard_by_step")
    work = list(ranks.values()), [types] * len(ranks), [target / f"rank{r}" for r in ranks]
    if min(process_num, len(ranks)) > 1:
        # Forked, so that the caller's script is not run again.
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(min(process_num, len(ranks)), context) as pool:
            count = sum(pool.map(_convert_rank, *work))
    else:
        count = sum(map(_convert_rank, *work))
    if count == 0:
        raise ValueError(f"{base} has no CSV file of those types in a rank's folder of that time")
    return target

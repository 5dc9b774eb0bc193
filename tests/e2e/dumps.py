"""What the tests of dump folders share."""

import itertools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trials import jobs

SAMPLES = Path(__file__).parents[1] / "data" / "dumps"
_SECTION_KEYS = {
    "scope",
    "list",
    "tensor_list",
    "data_mode",
    "summary_mode",
    "online_run_ut_recompute",
    "overflow_nums",
    "check_mode",
}
_numbers = itertools.count()


def probe(*arguments, **options):
    """Runs a command that needs no server."""
    command = ["probe", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def folder_config(folder, task="tensor", level="L1", **keys):
    """Each of `keys` goes to the top level or to the task's section, as msprobe has it."""
    config = {"task": task, "level": level, "dump_path": str(folder), task: {}}
    for key, value in keys.items():
        (config[task] if key in _SECTION_KEYS else config)[key] = value
    path = folder.with_suffix(".json")
    path.write_text(json.dumps(config))
    return path


def dump(folder, function, *args, **config):
    jobs.run(folder_config(folder, **config), function, *args)
    return folder


def read(path):
    """NaN is read as text, so that it equals itself."""
    return json.loads(path.read_text(), parse_constant=str)


def records(folder):
    return read(folder / "dump.json")["data"]


@dataclass
class Dump:
    root: Path
    finished: jobs.Finished | None = None

    def file(self, name, step=0, rank=""):
        return json.loads((self.root / f"step{step}" / f"rank{rank}" / f"{name}.json").read_text())

    def records(self, step=0, rank=""):
        return self.file("dump", step, rank)["data"]

    def names(self, step=0, rank=""):
        return list(self.records(step, rank))

    def steps(self):
        return sorted(int(folder.name[4:]) for folder in self.root.glob("step*"))

    def tensor_files(self, step=0, rank=""):
        return self.root / f"step{step}" / f"rank{rank}" / "dump_tensor_data"


def new_dump(tmp_path, task="statistics", **keys):
    """Returns a config file, and the dump that a job with it will write."""
    root = tmp_path / f"dump{next(_numbers)}"
    return folder_config(root, task, **keys), Dump(root)


def dumped(tmp_path, function, *args, **keys):
    config, dump = new_dump(tmp_path, **keys)
    dump.finished = jobs.run(config, function, *args)
    assert "LOST" not in dump.finished.stderr and "INCOMPLETE" not in dump.finished.stderr
    return dump


def leaves(value, path=""):
    """Each leaf of a record, with its path."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}.{index}")
    elif isinstance(value, dict) and not isinstance(value.get("type"), str):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}")
    else:
        yield path, value

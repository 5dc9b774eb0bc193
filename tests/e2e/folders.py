"""Runs jobs that write dump folders, and reads what they wrote."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

from trials import jobs

_numbers = itertools.count()
_TOP_LEVEL = {"level", "rank", "step", "async_dump", "enable_dataloader", "queue_bytes"}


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


def folder_config(tmp_path, task="statistics", **keys):
    """Returns the config file and its dump. A key goes to the top level or the task's section."""
    root = tmp_path / f"dump{next(_numbers)}"
    config = {"task": task, "dump_path": str(root), task: {}}
    for key, value in keys.items():
        (config if key in _TOP_LEVEL else config[task])[key] = value
    path = root.with_suffix(".json")
    path.write_text(json.dumps(config))
    return path, Dump(root)


def dumped(tmp_path, function, *args, **keys):
    config, dump = folder_config(tmp_path, **keys)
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

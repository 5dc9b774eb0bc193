"""What the tests of dump folders share."""

import json
import subprocess
from pathlib import Path

from trials import jobs

SAMPLES = Path(__file__).parents[1] / "data" / "dumps"


def probe(*arguments, **options):
    """Runs a command that needs no server."""
    command = ["probe", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def folder_config(folder, task="tensor", level="L1", **keys):
    path = folder.with_suffix(".json")
    path.write_text(json.dumps({"task": task, "level": level, "dump_path": str(folder), **keys}))
    return path


def dump(folder, function, *args, **config):
    jobs.run(folder_config(folder, **config), function, *args)
    return folder


def read(path):
    """NaN is read as text, so that it equals itself."""
    return json.loads(path.read_text(), parse_constant=str)


def records(folder):
    return read(folder / "dump.json")["data"]

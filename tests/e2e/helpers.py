import json
import os
import time

import torch

from probe import PrecisionDebugger
from trials import faults
from trials.jobs import captured


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def numbered_calls(count, size, marks=None):
    for number in range(count):
        with captured():
            torch.full((size,), float(number)).cumsum(0)
        if marks and number % 20 == 0:
            PrecisionDebugger.flush()
            (marks / str(number)).touch()
    return "trained"


def in_job(name, function, *args):
    """Processes that give the same name are ranks and attempts of one job."""
    os.environ["PROBE_JOB"] = name
    return function(*args)


def in_one_step(function, *args):
    with captured():
        function(*args)


def with_fault(op, kernel, function, *args):
    planted = faults.plant(faults.Fault(op, "", kernel))
    in_one_step(function, *args)
    del planted


def with_section(config, keys):
    """Adds keys to the section of the file's task."""
    whole = json.loads(config.read_text())
    whole[whole["task"]].update(keys)
    config.write_text(json.dumps(whole))
    return config


def of(rows, op):
    return [row for row in rows if row["op"] == op]


def only(rows, op):
    (row,) = of(rows, op)
    return row


def findings(rows):
    return [(r["op"], r["verdict"], r["reason"]) for r in rows if r["verdict"] in ("fail", "warn")]


def failed_ops(rows):
    return {row["op"] for row in rows if row["verdict"] == "fail"}


def shown(server, run, row):
    return json.loads(server.probe("show", run, row["id"], "--json").stdout)


def one_line(done, *words):
    """The program stopped with status 2 and one line, which has all the words."""
    assert done.returncode == 2, done
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert all(word in line for word in words), line

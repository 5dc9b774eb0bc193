"""Hosts at which the manual's lines are typed as they stand, with its own host names and ports."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e.helpers import wait_for
from tests.manual.pages import ROOT

# What the manual's Python takes for granted. FAULT plants one on the last rank.
MODEL = f"""
import os, sys, torch
sys.path.append({str(ROOT)!r})
from probe_selftest import workloads
from trials import faults
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
if "FAULT" in os.environ and int(os.getenv("RANK", 0)) + 1 == int(os.getenv("WORLD_SIZE", 1)):
    planted = faults.plant(faults.FAULTS[os.environ["FAULT"]])
model, optimizer, step = workloads.build_with_optimizer("small")
batches, batch = range(int(os.getenv("STEPS", 2))), 0
def train_step(batch):
    if str(batch) == os.getenv("NAN_STEP"):
        model.head.weight.data.log_()
    if "WORLD_SIZE" in os.environ:
        torch.distributed.broadcast(torch.ones(8), 0)
    return step()
"""
LOOP = "\nfor batch in batches:\n    train_step(batch)\n"
READY = r"listening on|event=working|http://"


class Host:
    """Hosts share a folder, which is also their /mnt, as if each had been given its files."""

    def __init__(self, page, port, folder, names):
        self.page, self.port, self.folder = page, port, folder
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("PROBE_TLS")}
        self.variables |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        self.variables.pop("PROBE_SERVER", None)
        self.started = []
        with (folder / "hosts").open("a") as hosts:
            print(port.address, *names, file=hosts)

    def write(self, name, content):
        (self.folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )

    def has(self, pattern):
        return any(self.folder.glob(pattern))

    def run(self, line, status=0, says=""):
        """Returns what it printed. What it exports holds for later lines."""
        with tempfile.NamedTemporaryFile() as kept:
            script = f"{line}\nstatus=$?; env -0 >{kept.name}; exit $status"
            with self._shell(script, subprocess.PIPE) as process:
                said, _ = process.communicate()
            pairs = (pair.split("=", 1) for pair in Path(kept.name).read_text().split("\0") if pair)
            self.variables = dict(pairs)
        assert process.returncode == status, f"{line}\n{said}"
        assert re.search(says, said), f"{line}\n{said}"
        assert not re.search("Traceback|unknown key", said), f"{line}\n{said}"
        return said

    def start(self, line):
        """For a line that goes on running. Returns what it has printed once it is ready."""
        log = self.folder / f"log-{self.port.address}-{len(self.started)}"
        with log.open("w") as file:
            process = self._shell(f"{line}\nwait", file)
        self.started.append(process)
        wait_for(lambda: re.search(READY, log.read_text()) or process.poll() is not None)
        assert process.poll() is None, f"{line}\n{log.read_text()}"
        return log.read_text()

    def stop(self):
        """Ends what was started last, as Ctrl-C or `kill` would."""
        process = self.started.pop()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
            wait_for(lambda: os.killpg(process.pid, 0))

    def type(self, words, status=0, says=""):
        return self.run(self.page.take(words), status, says)

    def fetch(self, url):
        opener = "u.build_opener(u.ProxyHandler({}))"
        script = f"import urllib.request as u; print({opener}.open({url!r}).read().decode())"
        return self.run(shlex.join([sys.executable, "-c", script]))

    def serve(self, flags=""):
        """The server that most pages take for granted."""
        self.run("probe certs certs --host bench --host other-host; export PROBE_TLS_PATH=certs")
        self.start(f"probe-server --data store --tls-path certs --host 0.0.0.0 {flags}")

    def python(self, script, before="", ranks=1, **expected):
        self.write("script.py", MODEL + script)
        launcher = f"torchrun --nproc-per-node {ranks}" if ranks > 1 else "python"
        return self.run(f"{before} {launcher} script.py", **expected)

    def train(self, config, before="", ranks=1, **expected):
        self.write("config.json", config)
        return self.python(LOOP, f"{before} probe exec --config config.json --", ranks, **expected)

    def upload(self, run, before="", ranks=1, **keys):
        section = {"host": "bench", "tls_path": "certs"}
        self.train({"task": "tensor", "run": run, "tensor": section, **keys}, before, ranks)

    def dump(self, path, before="", ranks=1):
        self.train({"task": "tensor", "level": "mix", "dump_path": path}, before, ranks)

    def _shell(self, script, output):
        mounts = "mount --bind hosts /etc/hosts && mount --bind . /mnt || exit 99\n"
        return subprocess.Popen(
            [*self.port.enter(), "unshare", "--mount", "bash", "-c", mounts + script],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

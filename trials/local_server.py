"""A real probe-server on loopback, with its own certificates and store."""

from __future__ import annotations

import json
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

START_SECONDS = 120


class LocalServer:
    """Use it as a context manager. Everything that it makes lies under `folder`."""

    def __init__(self, folder: Path, flags: Sequence[str] = (), host: str = "127.0.0.1") -> None:
        self.folder, self.flags, self.host = folder, list(flags), host
        self.certs, self.store, self.log = folder / "certs", folder / "store", folder / "server.log"
        self.port = 0
        self.process: subprocess.Popen[bytes] | None = None
        if not self.certs.exists():
            subprocess.run(["probe", "certs", self.certs], check=True, capture_output=True)

    def __enter__(self) -> LocalServer:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Takes a free port the first time, and the same one after a restart."""
        command = ["probe-server", "--data", str(self.store)]
        if "--tls-path" not in self.flags:
            command += ["--tls-path", str(self.certs)]
        command += ["--host", self.host, "--port", str(self.port), *self.flags]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while not (ready := re.search(r"listening on \S+:(\d+)", self.log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"probe-server did not start:\n{self.log.read_text()}")
            time.sleep(0.02)
        self.port = int(ready[1])

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Returns its exit status, if it was running."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.send_signal(how)
        return process.wait()

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def config(self, run: str, task: str = "tensor", **keys: Any) -> Path:
        """Writes a training config that points here. `keys` go at its top level."""
        section = {"host": self.host, "port": self.port, "tls_path": str(self.certs)}
        if task == "tensor":
            section["online_run_ut"] = True
        path = self.folder / f"config-{time.monotonic_ns()}.json"
        top = {"task": task, "run": run, "spool_path": str(self.folder / "spool")}
        path.write_text(json.dumps({**top, task: section, **keys}))
        return path

    def command(self, *arguments: str | Path) -> list[str]:
        connection = ["--server", self.address, "--tls-path", str(self.certs)]
        return ["probe", *connection, *map(str, arguments)]

    def probe(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, check=False)

    def attempts(self, run: str) -> list[dict[str, Any]]:
        """The run's attempts, as the query service gives them; none if there is no such run."""
        keys = ["-cacert", "ca.crt", "-cert", "client.crt", "-key", "client.key"]
        question = [json.dumps({"run": run}), self.address, "probe.v1.QueryService/GetSummary"]
        done = subprocess.run(
            ["grpcurl", *keys, "-d", *question],
            cwd=self.certs,
            capture_output=True,
            text=True,
            check=False,
        )
        if "NotFound" in done.stderr:
            return []
        done.check_returncode()
        return json.loads(done.stdout)["attempts"]

    def results(self, run: str, *flags: str) -> list[dict[str, Any]]:
        """Every call of the run, once it is judged, worst and earliest first."""
        done = self.probe("results", run, "--wait", "--json", *flags)
        if done.returncode == 2 and " checked (" not in done.stderr:
            raise RuntimeError(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def add_client(self, name: str, role: str) -> Path:
        """Issues one more certificate, and returns its folder."""
        command = ["probe", "certs", str(self.certs), "--add", name, "--role", role]
        subprocess.run(command, check=True, capture_output=True)
        return self.certs / name

    def events(self, name: str | None = None) -> list[dict[str, Any]]:
        """The log of a server with `--log-format json`, or its events of one name."""
        whole_lines = self.log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if name in (None, event["event"])]

    def grpcurl_command(
        self, certs: Path, *words: str, flags: Sequence[str | Path] = ()
    ) -> list[str]:
        """It shows the client certificate in `certs`, if there is one."""
        files = {"-cacert": "ca.crt", "-cert": "client.crt", "-key": "client.key"}
        tls = [f"{flag}={certs / file}" for flag, file in files.items() if (certs / file).exists()]
        return ["grpcurl", *tls, *map(str, flags), self.address, *words]

    def grpcurl(
        self, certs: Path, *words: str, flags: Sequence[str | Path] = ()
    ) -> subprocess.CompletedProcess[str]:
        command = self.grpcurl_command(certs, *words, flags=flags)
        return subprocess.run(command, capture_output=True, text=True, check=False)


class LocalGroup:
    """Servers that are each other's peers, with one authority. Use it as a context manager."""

    def __init__(self, folder: Path, size: int, flags: Sequence[str] = ()) -> None:
        self.folder, self.flags = folder, list(flags)
        self.servers: list[LocalServer] = []
        self._ports: list[socket.socket] = []
        self._resize(size)

    def __enter__(self) -> LocalGroup:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for port in self._ports:
            port.close()

    def __getitem__(self, ordinal: int) -> LocalServer:
        return self.servers[ordinal]

    def start(self) -> None:
        for server in self.servers:
            server.start()

    def stop(self) -> None:
        for server in self.servers:
            server.stop()

    def resize(self, size: int, flags: Sequence[str] = ()) -> None:
        """Restarts the group with that many servers. Those that stay keep their stores."""
        self.stop()
        self._resize(size, flags)
        self.start()

    def config(self, run: str, task: str = "tensor", **keys: Any) -> Path:
        """Writes a training config that spreads the ranks over the servers."""
        path = self[0].config(run, task, **keys)
        config = json.loads(path.read_text())
        config[task]["host"] = [server.address for server in self.servers]
        path.write_text(json.dumps(config))
        return path

    def _resize(self, size: int, flags: Sequence[str] = ()) -> None:
        del self.servers[size:]
        for ordinal in range(len(self.servers), size):
            folder = self.folder / f"server-{ordinal}"
            if ordinal > 0:
                shutil.copytree(self[0].certs, folder / "certs", dirs_exist_ok=True)
            self.servers.append(LocalServer(folder))
            self[ordinal].port = self._reserve_port()
        peers = ",".join(server.address for server in self.servers)
        for ordinal, server in enumerate(self.servers):
            server.flags = ["--peers", peers, "--ordinal", str(ordinal), *self.flags, *flags]

    def _reserve_port(self) -> int:
        """A socket that is bound and does not listen keeps the port from being given to others."""
        self._ports.append(port := socket.socket())
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        return int(port.getsockname()[1])

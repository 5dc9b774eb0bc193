"""A real `probe ui`, and a real Chromium to look at it with."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playwright.sync_api import Browser

PATIENCE_MS = 60_000
# Without these, Chromium calls home.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def launch_chromium() -> Iterator[Browser]:
    from playwright.sync_api import expect, sync_playwright  # noqa: PLC0415

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        raise RuntimeError("this needs chromium on PATH; on Debian, apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


class LocalPage:
    """Use it as a context manager. `command` is that of `probe ui`, without a port."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self.command = command
        self.port = 0
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> LocalPage:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Takes a free port the first time. A restart keeps the port, and has a new secret."""
        with tempfile.TemporaryFile("w+") as log:
            command = [*self.command, "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
            assert self.process.stdout is not None
            self.address = self.process.stdout.readline().strip()
            if not self.address:
                self.stop()
                log.seek(0)
                raise RuntimeError(f"probe ui did not start:\n{log.read()}")
        parts = urllib.parse.urlsplit(self.address)
        self.port = parts.port or 0
        self.root = f"http://{parts.netloc}/"  # The address without its secret.
        (self.token,) = urllib.parse.parse_qs(parts.query)["token"]

    def stop(self) -> int | None:
        """Returns its exit status, if it was running."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.terminate()
        process.communicate()
        return process.returncode

    def link(self, view: str = "", **params: object) -> str:
        """With the secret."""
        return f"{self.address}#/{view}?{urllib.parse.urlencode(params)}"

    def ask(self, route: str, **params: object) -> Any:
        """What the page would be told. A refusal raises urllib.error.HTTPError."""
        given = {key: value for key, value in params.items() if value is not None}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.addheaders = [("Authorization", f"Bearer {self.token}")]
        with direct.open(f"{self.root}api/{route}?{urllib.parse.urlencode(given)}") as answer:
            return json.load(answer)

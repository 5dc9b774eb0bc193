"""Follows changes to the config file in mid-run, so that all ranks take each one at the same step.

One value in the job's store says through which step things are settled, and holds the latest
orders. A rank that has seen a change adds an order for the first step that is not yet settled. No
rank waits for another.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from probe import _identity
from probe._session import ConfigError, warn
from probe.monitor import _agreement, _config
from probe.monitor._config import Config
from probe.monitor._job import has_peers

_KEPT_ORDERS = 4
_SWITCH = re.compile(r'("dynamic_on"\s*:\s*)true')


class ConfigWatch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._key = _agreement.new_key("config") if has_peers() else None
        self._seen: object = None  # The file's time, size and inode.
        self._board = ""  # The store's value, as last read.
        self._polls = 0
        self._serial = 0  # Of the order that is being followed.
        self._own_text: str | None = None  # Its text, if it is this rank's order.

    def poll(self) -> Config | None:
        """Once after each step. Returns the config that begins with the next, if one does."""
        self._polls += 1
        change = self._change()
        if self._key is None:
            text = change[0] if change else None
            self._own_text = text or self._own_text
        else:
            text = self._settle(self._key, change)
        return None if text is None else _config.parse(text, self._path)

    def switch_off(self) -> None:
        """Has one rank set dynamic_on to false, unless the file has been changed again."""
        own, self._own_text = self._own_text, None
        if own is None:
            return
        path = self._path.resolve()
        text = _config.read_text(path)
        if text != own:
            return
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".probe-")
        try:
            with open(descriptor, "wb") as file:
                file.write(_SWITCH.sub(r"\1false", text).encode(errors="surrogateescape"))
            shutil.copymode(path, temporary)
            os.replace(temporary, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

    def _change(self) -> tuple[str, int] | None:
        """The file's text and time, if it has changed, is valid, and is switched on."""
        try:
            status = self._path.stat()
            seen, time = (status.st_mtime_ns, status.st_size, status.st_ino), status.st_mtime_ns
        except OSError:
            seen, time = (0, 0, 0), 0
        if seen == self._seen:
            return None
        self._seen = seen
        try:
            text = _config.read_text(self._path)
            return (text, time) if _config.parse(text, self._path, quiet=True).dynamic_on else None
        except ConfigError as error:
            warn(f"{error}; the monitor goes on as it was")
            return None

    def _settle(self, key: str, change: tuple[str, int] | None) -> str | None:
        store, now = _agreement.store(), self._polls
        name = _agreement.digest(change[0]) if change else None
        while True:
            settled, orders = json.loads(self._board or "[0, []]")
            last: dict[str, Any] = orders[-1] if orders else {"serial": 0, "text": None}
            # Other ranks see the same change, now or later, and perhaps in copies of the file.
            if change and last["text"] == name and (last["time"] == change[1] or last["at"] >= now):
                change = None
            if change:
                store.set(f"{key}/{name}", change[0].encode(errors="surrogateescape"))
                order = {"text": name, "time": change[1], "at": max(settled + 1, now)}
                order |= {"serial": last["serial"] + 1, "by": _identity.rank()}
                orders = [*orders, order][-_KEPT_ORDERS:]
            elif settled >= now:
                break
            wanted = json.dumps([max(settled, now), orders])
            board = store.compare_set(key, self._board, wanted).decode()
            # A new store, which lacks the key, answers with what was expected.
            self._board = "" if board == self._board else board
        due = [order for order in orders if order["at"] <= now and order["serial"] > self._serial]
        if not due:
            return None
        text = store.get(f"{key}/{due[-1]['text']}").decode(errors="surrogateescape")
        self._serial = due[-1]["serial"]
        self._own_text = text if due[-1]["by"] == _identity.rank() else None
        return text

"""Keeps the files of the tasks grad_probe and free_benchmark apart from those of earlier jobs."""

import json
import os
import sys
from pathlib import Path

from probe import _capture, _identity


class JobFolders:
    """One process's folders under a `dump_path`. Its constructor and methods raise OSError."""

    def __init__(self, root: Path, name: str, *, by_step: bool) -> None:
        """Moves earlier jobs aside. `name` is that of this process's folders, such as "rank3"."""
        self._environment = json.dumps(_identity.environment([]))
        self._marked: set[Path] = set()
        if moved_to := _capture.set_aside_earlier_jobs(
            os.fsencode(root), name, by_step, self._environment
        ):
            print(f"probe: moved an earlier job's files to {moved_to}", file=sys.stderr)

    def mark(self, folder: Path) -> None:
        """Must come before the folder's first file, so that no other rank moves the folder."""
        if folder not in self._marked:
            _capture.mark_job_folder(os.fsencode(folder), self._environment)
            self._marked.add(folder)

"""What is different in a job that `probe check` runs."""

import contextlib
import fcntl
import os
import sys

from probe import _identity


def config_path() -> bytes | None:
    """The check's config, which takes the place of the script's own. None in any other job."""
    return os.environb.get(b"PROBE_EXEC_CONFIG") if "PROBE_CHECK" in os.environ else None


def announce(config: bytes) -> None:
    """Tells the check that this process trains, with a file that it locks while it lives."""
    with contextlib.suppress(OSError):
        descriptor = os.open(config + b".trainers", os.O_RDONLY | os.O_CREAT, 0o600)
        fcntl.lockf(descriptor, fcntl.LOCK_SH)


def after_last_step() -> None:
    """Every rank calls this once, at the end of the last step that is checked."""
    stops = os.environ["PROBE_CHECK"] == "stop"
    if _identity.rank() == 0:
        then = (
            "so the job is ended here (--stop)"
            if stops
            else "and the job runs on unchecked; Ctrl-C ends it and shows the results"
        )
        print(f"probe: the steps to check have been captured, {then}", file=sys.stderr)
    if stops:
        raise SystemExit(0)

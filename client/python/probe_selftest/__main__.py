"""What `probe selftest` runs: `python -m probe_selftest PROBE OUTPUT_FOLDER SETTINGS`.

It runs two jobs under `probe check`, one sound and one with planted faults, and reports on both.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from probe_selftest import report
from probe_selftest.cases import Case

# Each case decides for itself whether it may have these.
_ACCEPTED_GAPS = "unseen_kernel,unknown_operator,not_replayed"


class JobFailed(Exception):
    pass


def _run_part(probe: str, part: str, settings: str, folder: Path) -> tuple[str, list[report.Line]]:
    """Returns what it ran on, and the lines of its cases. The check's own folder is in `folder`."""
    result, log = folder / "cases.json", []
    flags = ["--steps=all", "--json", f"--accept-gaps={_ACCEPTED_GAPS}", f"--output={folder}"]
    job = [sys.executable, "-m", "probe_selftest.job", part, settings, str(result)]
    variables = {name: value for name, value in os.environ.items() if name != "PROBE_SERVER"}
    with (
        tempfile.TemporaryFile() as rows_file,
        subprocess.Popen(
            [probe, "check", *flags, f"--python={sys.executable}", "--", *job],
            env=variables,
            stdout=rows_file,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as check,
    ):
        try:
            for line in check.stderr or ():
                log.append(line)
                if line.startswith("probe: selftest: "):
                    print(line, end="", file=sys.stderr)
        except BaseException:
            check.terminate()
            check.communicate()
            raise
        check.wait()
        rows_file.seek(0)
        rows = [json.loads(line) for line in rows_file]
    if not result.exists():
        raise JobFailed("".join(log[-30:]))
    found = json.loads(result.read_text())
    lines = [report.judge_case(Case(**fields), rows) for fields in found["cases"]]
    gaps = [line for line in log if line.startswith("probe: Gap (")]
    lines += [report.Line("delivery", "could not tell", gap[len("probe: ") : -1]) for gap in gaps]
    return found["heading"], lines


def main(probe: str, output: Path, settings: str) -> int:
    stem = f"probe_selftest_{time.strftime('%Y%m%d%H%M%S')}"
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=stem, dir=output) as scratch:
        sound, faulty = Path(scratch, "sound"), Path(scratch, "faulty")
        heading, lines = _run_part(probe, "sound", settings, sound)
        lines += _run_part(probe, "faults", settings, faulty)[1]
        kept = output / stem
        if any(line.wrong for line in lines):
            shutil.move(next(sound.glob("probe_check_*")), kept)
    text = report.report_text(heading, lines, shlex.quote(str(kept)))
    print(text, end="")
    (path := output / f"{stem}.txt").write_text(text)
    print(f"probe: wrote {path}", file=sys.stderr)
    return report.exit_status(lines)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3]))
    except JobFailed as failure:
        print(f"{failure}probe: the selftest's job did not finish", file=sys.stderr)
    except OSError as error:
        print(f"probe: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("probe: the selftest was interrupted", file=sys.stderr)
    sys.exit(2)

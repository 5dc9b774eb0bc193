"""Turns the selftest's cases, and the verdicts of their steps, into its report."""

import collections
from dataclasses import dataclass
from typing import Any

from probe_selftest.cases import Case, Outcome

Row = dict[str, Any]  # A line of `probe results --json`.

# The skips that leave a computation unchecked.
_UNCHECKED = {
    "unknown_operator",
    "unsupported",
    "no_data",
    "damaged",
    "replay_error",
    "worker_lost",
}
_WORST_FIRST: tuple[Outcome, ...] = ("FAIL", "could not tell", "not run", "pass")


@dataclass(frozen=True)
class Line:
    name: str
    outcome: Outcome
    detail: str
    # The failed calls that are the device's fault, and those that are a known one of torch's.
    wrong: tuple[Row, ...] = ()
    known: tuple[Row, ...] = ()


def _operators(rows: list[Row]) -> str:
    return ", ".join(dict.fromkeys(row["op"] for row in rows))


def _cause(row: Row) -> str:
    return str(row["cause"]).replace("_", " ")


def judge_case(case: Case, all_rows: list[Row]) -> Line:
    steps = set(case.steps)
    rows = [row for row in all_rows if row["step"] in steps]
    failed = [row for row in rows if row["verdict"] == "fail"]
    if case.outcome == "not run" or (case.planted and case.outcome != "pass"):
        return Line(case.name, case.outcome, case.detail)
    if case.planted:
        caught = [row for row in failed if row["op"] == case.planted]
        if caught:
            return Line(case.name, "pass", f"caught, as {_cause(caught[0])}")
        return Line(case.name, "could not tell", "it was not caught, so a real one may not be")

    wrong = [row for row in failed if not row["known_inaccuracy"]]
    unchecked = [row for row in rows if row["skip"] in _UNCHECKED or row["verdict"] == "pending"]
    checked = sum(row["verdict"] in ("pass", "warn", "fail") and not row["view"] for row in rows)
    outcomes: list[Outcome] = [case.outcome]
    details = [f"{checked:,} calls checked", case.detail]
    if wrong:
        outcomes.append("FAIL")
        details.insert(0, f"wrong results from {_operators(wrong)}")
    if unchecked and case.may_skip:
        details.append(f"{len(unchecked):,} calls could not be replayed")
    elif unchecked:
        details.append(f"could not replay {_operators(unchecked)}")
    if checked == 0 or (unchecked and not case.may_skip):
        outcomes.append("could not tell")
    return Line(
        case.name,
        min(outcomes, key=_WORST_FIRST.index),
        "; ".join(filter(None, details)),
        tuple(wrong),
        tuple(row for row in failed if row["known_inaccuracy"]),
    )


def exit_status(lines: list[Line]) -> int:
    outcomes = {line.outcome for line in lines}
    return 1 if "FAIL" in outcomes else 2 if "could not tell" in outcomes else 0


def _by_operator(rows: list[Row]) -> dict[str, list[Row]]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row["op"]].append(row)
    return groups


def report_text(heading: str, lines: list[Line], kept: str) -> str:
    """`kept` is the folder that has the failed calls, as a word for a shell."""
    wrong = _by_operator([row for line in lines for row in line.wrong])
    known = _by_operator([row for line in lines for row in line.known])
    left_out = "".join(f" Not run: {line.name}." for line in lines if line.outcome == "not run")
    conclusion = (
        "Passed: no wrong result was found, and probe works on this device." + left_out,
        f"FAILED: wrong results from {', '.join(wrong)}."
        if wrong
        else "FAILED: see the lines below.",
        "Could not tell: no wrong result was found, but some of the tests could not be completed.",
    )[exit_status(lines)]
    width = max(len(line.name) for line in lines)
    text = [f"probe selftest on {heading}", conclusion, ""]
    text += [f"{line.outcome:<15} {line.name:<{width}}  {line.detail}" for line in lines]
    for op, rows in wrong.items():
        first = rows[0]
        text += ["", f"FAIL  {op}  {len(rows):,} of its calls", f"      error   {first['reason']}"]
        text += [
            f"      cause   {_cause(first)}",
            f"      next    probe repro {kept} {first['id']}",
        ]
    if known:
        text += ["", "These known inaccuracies of PyTorch are not held against the device:"]
        text += [f"      {op}: {rows[0]['known_inaccuracy']}" for op, rows in known.items()]
    return "\n".join(text) + "\n"

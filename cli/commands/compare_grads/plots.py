"""Draws the pictures of `probe compare-grads`, from the JSON file that it is given."""

import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

try:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError:
    sys.exit("it has no matplotlib; install that, or give another interpreter with --python")

NAMED_ROWS = 60
COLOURED_CURVES = 5


def numbers(series: list[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in series]


def short(name: str, length: int = 48) -> str:
    return name if len(name) <= length else "..." + name[3 - length :]


def curves(title: str, steps: list[int]) -> Any:
    axes = Figure(figsize=(8, 4.5), layout="constrained").subplots()
    axes.set(title=short(title, 70), xlabel="step", ylabel="share of signs that agree")
    margin = max(0.5, (steps[-1] - steps[0]) / 40)
    axes.set_xlim(steps[0] - margin, steps[-1] + margin)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.grid(alpha=0.3)
    return axes


def finish(axes: Any, path: Path) -> None:
    # A scale that fitted the values would make a cliff of a rounding error.
    axes.set_ylim(max(min(axes.get_ylim()[0], 0.9), -0.02), 1.01)
    axes.figure.savefig(path)


def draw_parameter(steps: list[int], row: dict[str, Any], path: Path) -> None:
    axes = curves(row["name"], steps)
    axes.plot(steps, numbers(row["series"]), marker=".")
    for step in row["marks"]:
        axes.axvline(step, color="tab:red", linestyle=":")
    finish(axes, path)


def draw_summary(rank: dict[str, Any], path: Path) -> None:
    steps = rank["steps"]
    axes = curves("All parameters, and those that part first or most", steps)
    rows = [rank["parameters"][place] for place, _ in rank["chosen"][:COLOURED_CURVES]]
    lines = axes.plot(steps, numbers(rank["summary"]), "k.-", linewidth=2, zorder=3)
    for row in rows:
        lines += axes.plot(steps, numbers(row["series"]), marker=".", linewidth=1)
    # Given so, a name that begins with an underscore is not left out.
    axes.legend(lines, ["all", *(short(row["name"]) for row in rows)], fontsize="small")
    finish(axes, path)


def draw_overview(rank: dict[str, Any], path: Path) -> None:
    steps, rows = rank["steps"], rank["parameters"]
    height = 2 + 0.16 * min(len(rows), NAMED_ROWS)
    figure = Figure(figsize=(10, height), layout="constrained")
    axes = figure.subplots()
    values = [numbers(row["series"]) for row in rows]
    least = min([0.9, *(value for series in values for value in series if not math.isnan(value))])
    colours = matplotlib.colormaps["YlOrRd_r"].with_extremes(bad="lightgrey")
    image = axes.imshow(values, colours, vmin=least, vmax=1, aspect="auto")
    figure.colorbar(image, label="share of signs that agree")
    column_of = {step: column for column, step in enumerate(steps)}
    marks = [(column_of[step], place) for place, row in enumerate(rows) for step in row["marks"]]
    if marks:
        axes.plot(*zip(*marks, strict=True), "x", color="tab:blue", markersize=5)
    places = range(0, len(rows), math.ceil(len(rows) / NAMED_ROWS))
    axes.set_yticks(places, [short(rows[place]["name"]) for place in places], fontsize=7)
    columns = range(0, len(steps), math.ceil(len(steps) / 12))
    axes.set_xticks(columns, [str(steps[column]) for column in columns])
    axes.set(xlabel="step", title="Each parameter (x: a finding; grey: not compared)")
    figure.savefig(path)


def main() -> None:
    os.umask(os.umask(0) | 0o027)
    warnings.simplefilter("ignore")  # Of glyphs that the font lacks.
    # Whatever the user's own settings, a name is text: never a formula, and never given to TeX.
    matplotlib.rcdefaults()
    matplotlib.rcParams["text.parse_math"] = False
    for rank in json.loads(Path(sys.argv[1]).read_bytes()):
        folder = Path(os.fsdecode(bytes.fromhex(rank["folder"])))
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("*_similarities.png"):
            stale.unlink()
        draw_summary(rank, folder / "summary_similarities.png")
        if rank["parameters"]:
            draw_overview(rank, folder / "overview.png")
        for place, name in rank["chosen"]:
            draw_parameter(rank["steps"], rank["parameters"][place], folder / name)


if __name__ == "__main__":
    main()

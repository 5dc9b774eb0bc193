"""Keeps users' text from acting on a terminal or a spreadsheet."""

import functools


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@functools.lru_cache(maxsize=1 << 16)
def csv_text(text: str) -> str:
    """One cell: quoted if need be, and never read as a formula."""
    cell = printable(text)
    if cell.lstrip(" ").startswith(("=", "+", "-", "@")):
        cell = "'" + cell
    return '"' + cell.replace('"', '""') + '"' if any(c in cell for c in ',";') else cell

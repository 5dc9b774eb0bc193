from collections.abc import Callable
from typing import Any

def run(
    flags: list[str],
    run_file: Callable[[bytes], None],
    has_reference: Callable[[str], bool],
    call_reference: Callable[[str, list[str], list[Any]], Any],
    /,
) -> int: ...

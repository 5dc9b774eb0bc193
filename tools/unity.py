"""Joins C++ files into one, so that torch's headers are read once and not once for each file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

_PRIVATE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
_NO_NAME = ("template", "namespace", "using namespace", "static_assert", "public:", "private:")


def _declared(text: str) -> Iterator[str]:
    """The names of namespace scope. In formatted code their lines are the ones with no indent."""
    for line in text.splitlines():
        if not re.match(r"[a-zA-Z\[]|\} \w+;", line) or line.startswith(_NO_NAME):
            continue
        line = re.sub(r"<.*>(?= \w)|\[\[.*?\]\]|alignas\(.*?\)", "", line)  # noqa: PLW2901
        found = re.match(r"(?:struct|class|enum class|enum|using) +(\w+)\b(?!::)", line)
        found = found or re.match(r"[^(=;{\[]*?(?<![\w:])(\w+) ?[(=;{\[]", line)
        if found and found[1] != "operator":
            yield found[1]


def join(sources: Mapping[str, str], headers: Iterable[str] = ()) -> str:
    """Takes each file's text by the path that includes it, and the texts of our headers.

    A name that one file keeps to itself, and another declares too, is changed for the length of
    that file. Headers come first, so that they are not affected.
    """
    declared = Counter(n for text in (*sources.values(), *headers) for n in set(_declared(text)))
    includes = (i for text in sources.values() for i in re.findall(r"^#include .*", text, re.M))
    lines = list(dict.fromkeys(includes))
    for number, (path, text) in enumerate(sources.items()):
        private = {name for block in _PRIVATE.findall(text) for name in _declared(block)}
        # A macro would also change a member of the same name.
        shared = sorted(
            n for n in private if declared[n] > 1 and not re.search(rf"(\.|->|::){n}\b", text)
        )
        lines += [f"#define {name} {name}_{number}" for name in shared]
        lines += [f'#include "{path}"', *(f"#undef {name}" for name in shared)]
    return "\n".join(lines) + "\n"

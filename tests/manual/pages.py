"""The manual's pages, and what they give a reader to type or to paste."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NAMES = [
    "README.md",
    "certs/README.md",
    *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/**/*.md"))),
]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.S | re.M)


class Page:
    """Its pieces are each line of a shell block, and each other block that has a language."""

    def __init__(self, name):
        self.path = ROOT / name
        self.text = self.path.read_text()
        self.prose = FENCE.sub("", self.text)
        self.pieces = []
        for language, body in FENCE.findall(self.text):
            if language == "sh":
                self.pieces += re.split(r"(?<!\\)\n", body.strip())
            elif language:
                self.pieces.append(body)
        self.left = list(self.pieces)

    def take(self, words):
        """The first piece with these words in it that has not been taken."""
        found = [piece for piece in self.left if words in piece]
        assert found, f"{self.path} has nothing more with: {words}"
        self.left.remove(found[0])
        return found[0]

    def anchors(self):
        headings = re.findall(r"^#+ (.*)$", self.prose, re.M)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

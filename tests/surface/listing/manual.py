"""Which of today's names the user docs show. The others are free to change."""

import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[3]
_INTERNALS = ("architecture", "contributing", "simulator", "wire-protocol")
# The other parts are shown whole, by --help, a table, or a document that the node serves.
_SUBJECTS = {"python": r"^[\w.]*?(\w+)(?:[ (]|$)", "json": r"(\w+)$"}


def shown(part: str, lines: list[str]) -> list[str]:
    if part not in _SUBJECTS:
        return lines
    subjects = (re.search(_SUBJECTS[part], line)[1] for line in lines)
    return [
        line
        for line, name in zip(lines, subjects, strict=True)
        if name in _words() or name.startswith("__")  # `async with` and the like
    ]


@cache
def _words() -> set[str]:
    """Those in code spans and code blocks."""
    pages = [one for one in _ROOT.glob("docs/*.md") if one.stem not in _INTERNALS]
    texts = [page.read_text("utf-8") for page in (_ROOT / "README.md", *pages)]
    code = [one[0] for text in texts for one in re.finditer(r"(?s)```.*?```|`[^`]+`", text)]
    # The docs make the docstrings of the transport classes their contract.
    code.append((_ROOT / "nexusnotify/transport/base.py").read_text("utf-8"))
    return {*re.findall(r"\w+", " ".join(code))}

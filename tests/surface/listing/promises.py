"""The files that list what was promised. Each line is one promise, and stands by itself."""

import re
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "promised"
COMMAND = "python -m tests.surface.listing"


def add(path: Path, lines: Iterable[str]) -> list[str]:
    """Return the lines that were new."""
    old = _read(path)
    new = {*lines} - old
    path.write_text("".join(f"{line}\n" for line in _sorted(old | new)), "utf-8", newline="\n")
    return _sorted(new)


def complaint(path: Path, lines: Iterable[str], shown: Iterable[str]) -> str | None:
    """`shown` are those of `lines` that the docs show. A promise outlasts its mention there."""
    promised, today = _read(path), {*lines}
    gone = "".join(f"\n  - {line}" for line in _sorted(promised - today))
    new = "".join(f"\n  + {line}" for line in _sorted({*shown} - promised))
    if gone:
        return (
            f"A promise is broken: users rely on these lines of {path.name}, which no longer hold. "
            "Mend the code. Only if users gain by the change, explain it in CHANGELOG.md and "
            f"delete the lines (see docs/compatibility.md).{gone}{new}"
        )
    if new:
        return (
            "The docs show more than was promised. If this is to be kept in later releases, run "
            f"`{COMMAND}`, which adds these lines to {path.name} and removes none.{new}"
        )
    return None


def _read(path: Path) -> set[str]:
    return {*path.read_text("utf-8").splitlines()} if path.exists() else set()


def _sorted(lines: Iterable[str]) -> list[str]:
    """Numbers go by their value, and a function's first line comes before its arguments."""

    def key(line: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(4), line.replace("(", " (")), line

    return sorted(lines, key=key)

"""The public surface is what tests/surface/promised/ says that it is."""

import json
import subprocess
import sys

import pytest

from tests.surface.listing import manual, promises, python

ROOT = promises.FOLDER.parents[2]


def test_the_surface_is_as_promised() -> None:
    """In a process of its own, since the commands that it runs take over the signals."""
    command = [sys.executable, "-m", "tests.surface.listing", "--json"]
    today = json.loads(subprocess.check_output(command, cwd=ROOT, timeout=100))
    parts = sorted({*today, *(path.stem for path in promises.FOLDER.glob("*.txt"))})
    found = [
        promises.complaint(promises.FOLDER / f"{part}.txt", lines, manual.shown(part, lines))
        for part in parts
        for lines in [today.get(part, [])]
    ]
    if complaints := "\n\n".join(filter(None, found)):
        pytest.fail(complaints, pytrace=False)


def released(event, data=None, *, key=None): ...
def with_a_new_keyword(event, data=None, *, crs=None, key=None): ...
def with_a_new_requirement(event, data=None, *, key=None, crs): ...
def with_another_default(event, data=0, *, key=None): ...
def with_another_order(event, crs=None, data=None, *, key=None): ...
def with_one_less(event, data=None): ...
async def made_async(event, data=None, *, key=None): ...


@pytest.fixture
def path(tmp_path):
    promises.add(tmp_path / "python.txt", python._function("publish", released))
    return tmp_path / "python.txt"


@pytest.mark.parametrize(
    "changed",
    [with_a_new_requirement, with_another_default, with_another_order, with_one_less, made_async],
)
def test_a_change_is_a_broken_promise_and_the_command_does_not_hide_it(path, changed) -> None:
    lines = list(python._function("publish", changed))
    assert "promise is broken" in promises.complaint(path, lines, lines)
    promises.add(path, lines)
    assert "promise is broken" in promises.complaint(path, lines, lines)


def test_an_addition_names_the_command_that_accepts_it(path) -> None:
    lines = list(python._function("publish", with_a_new_keyword))
    assert promises.COMMAND in promises.complaint(path, lines, lines)
    assert promises.add(path, lines) == ["publish argument, by name: crs=None"]
    assert promises.complaint(path, lines, lines) is None


def test_only_what_the_docs_show_is_promised(path) -> None:
    shown = ["nexusnotify.Subscription.cursor attribute", "nexusnotify.event_id(kind) function"]
    inner = ["nexusnotify.Subscription.cursor_of_feed attribute"]
    assert manual.shown("python", shown + inner) == shown
    assert manual.shown("json", ["status: .peers", "status: .peers[].inner"]) == ["status: .peers"]
    promised = list(python._function("publish", released))
    assert promises.complaint(path, promised + inner, []) is None

"""Each kind of violation is caught, and each thing that the promise allows passes."""

import time

import pytest

from nexusnotify import Gap
from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.checker import History, Recorder, check, timeline
from nexusnotify_tools.checker import history as h

SMALL, LARGE = 10_000, 10**8


def run(*entries, buffer_bytes=SMALL, hold_s=5.0, nodes=("n1", "n2"), end=100.0):
    """1 to 1,000 are published at 10 s: the odd ones as a/odd, and the even ones as a/even."""
    return History(
        [
            h.Cluster(0, nodes),
            h.Opened(0, "id", "s", hold_s, buffer_bytes),
            h.Published(10, 10, "id", 1, 999, 2, "a/odd", 100),
            h.Published(10, 10, "id", 2, 1000, 2, "a/even", 100),
            *([] if any(isinstance(e, h.Subscribed) for e in entries) else [subscribed()]),
            *entries,
            h.Finished(end),
        ]
    )


def subscribed(pattern="a/*", at=1.0, retained=False):
    return h.Subscribed(at, "sub", "r", (pattern,), retained)


def got(first, last, at=11.0, step=1, intact=True):
    return h.Delivered(at, at, "id", first, last, step, "sub", intact)


def gap(first, last, at=20.0):
    return h.Missed(at, "sub", "id", first, last)


def fault(kind, target, start, end=None):
    name = f"{kind} {target}"
    return [h.Fault(start, name, kind, (target,)), *([h.Healed(end, name)] if end else [])]


def crashed(at):
    return h.Closed(at, at, "id", crashed=True)


def doubt(at):
    return h.Missed(at, "sub", "", 1, None)


def token(expires):
    return h.Granted(0, "s", expires)


CLOSED = h.Closed(10, 10.1, "id")
FLUSHED = h.Flushed(10, 10.1, "id", 1000)
ALL = got(1, 1000)
OVERRUN = (got(1, 10), gap(11, 500), got(501, 1000, at=20))

ALLOWED = {
    "everything in order": run(got(1, 400), got(401, 1000)),
    "only what matches": run(subscribed("*/odd"), got(1, 999, step=2)),
    "nothing from before subscribing": run(subscribed(at=12)),
    "a little from before subscribing": run(subscribed(at=10.1), got(900, 1000)),
    "the rest unread at unsubscribing": run(got(1, 10), h.Unsubscribed(12, "sub")),
    "a slow reader is overrun": run(*fault("slow", "sub", 9, 20), *OVERRUN),
    "a partition outlasts hold": run(*fault("partition", "n1", 9, 19), *OVERRUN),
    "the only node is down for long": run(*fault("kill", "n1", 9, 19), *OVERRUN, nodes=("n1",)),
    "hold=0 overruns anybody": run(*OVERRUN, hold_s=0),
    "a crashed source is lost": run(got(1, 10), crashed(11), gap(11, None, at=26)),
    "a source returns": run(
        got(1, 10), *fault("partition", "s", 11, 40), gap(11, None, at=26), got(11, 1000, at=41)
    ),
    "the log dies unheard of": run(crashed(12), *fault("kill", "n1", 10)),
    "a checkpoint repeats": run(got(1, 500), h.Resumed(12, "sub", True), got(450, 1000, at=12)),
    "a queue dies with its process": run(h.Resumed(12, "sub"), *OVERRUN),
    "a cut hides a subscription": run(
        *fault("partition", "n1", 9.9, 10.1), gap(1, 500, at=11), got(501, 1000)
    ),
    "the retained is evicted": run(subscribed(at=10.5, retained=True), *OVERRUN),
    "a new source is first at a fresh cluster": run(
        *fault("kill", "n1", 9, 10), gap(1, 500, at=11), got(501, 1000), nodes=("n1",)
    ),
    "a source waits for hold": run(ALL, *fault("slow", "sub", 3, 9), h.Waited(3, 8.2, "id")),
    "a source with no node waits": run(
        ALL, *fault("partition", "s", 20, 60), h.Waited(20, 61, "id")
    ),
    "delivery waits for the healing": run(*fault("partition", "r", 9, 60), got(1, 1000, at=62)),
    "a source comes and goes during an absence that is reported": run(
        CLOSED, *fault("freeze", "r", 5, 400), doubt(401), end=500
    ),
    "a flush owns up to an overrun": run(h.Flushed(10, 10.1, "id", 1000, 1), *OVERRUN, hold_s=0),
    "a token expires": run(token(20), ALL, h.Raised(21, "s")),
    "a source with no node cannot know of its token's end": run(
        token(5), *fault("partition", "s", 0, 12), h.Raised(13, "s")
    ),
}

FORBIDDEN = {
    "a long absence with no gap": (
        "silent-absence",
        run(ALL, *fault("partition", "r", 20, 400), end=500),
    ),
    "a source is missed in a short absence": (
        "silent-loss",
        run(CLOSED, *fault("partition", "r", 5, 100), end=500),
    ),
    "doubt after a short absence": (
        "needless-gap",
        run(ALL, *fault("freeze", "r", 20, 200), doubt(201), end=500),
    ),
    "doubt twice for one absence": (
        "needless-gap",
        run(ALL, *fault("freeze", "r", 20, 400), doubt(401), doubt(450), end=500),
    ),
    "a crash loses what was flushed": (
        "false-success",
        run(FLUSHED, crashed(12), *fault("kill", "n1", 12)),
    ),
    "a flush hides an overrun": ("false-success", run(FLUSHED, *OVERRUN, hold_s=0)),
    "publishing with an expired token": ("false-success", run(token(9), ALL)),
    "publishing after a refusal": ("false-success", run(token(10.1), h.Raised(9.9, "s"), ALL)),
    "a good token is refused": ("needless-refusal", run(token(50), ALL, h.Raised(20, "s"))),
    "swapped": ("order", run(subscribed(at=10.1), got(5, 1000), got(4, 4))),
    "a gap behind the stream": ("order", run(ALL, gap(5, 6))),
    "twice": ("duplicate", run(got(1, 500), got(500, 1000))),
    "a cursor repeats": ("duplicate", run(got(1, 500), h.Resumed(11, "sub"), got(450, 1000))),
    "past the end": ("never-published", run(got(1, 1001))),
    "a stranger": ("never-published", run(ALL, h.Delivered(11, 11, "who", 1, 1, 1, "sub"))),
    "another event": ("not-matching", run(subscribed("a/odd"), got(1, 999))),
    "other data": ("corrupt", run(got(1, 1000, intact=False))),
    "a hole": ("silent-loss", run(got(1, 10), got(12, 1000))),
    "every other one": ("silent-loss", run(got(2, 1000, step=2))),
    "a late start": ("silent-loss", run(got(2, 1000))),
    "no tail": ("silent-loss", run(got(1, 999))),
    "nothing at all": ("silent-loss", run()),
    "a crash with no gap": ("silent-loss", run(got(1, 10), crashed(11))),
    "a gap that starts late": ("silent-loss", run(got(1, 10), crashed(11), gap(12, None))),
    "a hole in the retained": (
        "silent-loss",
        run(subscribed(at=10.5, retained=True), got(5, 9), got(11, 1000)),
    ),
    "a gap with no fault": ("needless-gap", run(*OVERRUN)),
    "a gap despite a checkpoint": ("needless-gap", run(h.Resumed(12, "sub", True), *OVERRUN)),
    "a gap for a short cut": ("needless-gap", run(*fault("partition", "n1", 10, 10.1), *OVERRUN)),
    "a gap at the start": (
        "needless-gap",
        run(*fault("kill", "n1", 10), gap(1, 500, at=11), got(501, 1000)),
    ),
    "a gap for a killed node": ("needless-gap", run(*fault("kill", "n1", 10), *OVERRUN)),
    "a gap for a silent node": ("needless-gap", run(*fault("freeze", "n1", 10), *OVERRUN)),
    "a gap for a short pause": ("needless-gap", run(*fault("slow", "sub", 10, 13), *OVERRUN)),
    "a gap for a reader at pace": ("needless-gap", run(*fault("busy", "sub", 9, 20), *OVERRUN)),
    "a gap for another's slowness": ("needless-gap", run(*fault("slow", "x", 9, 20), *OVERRUN)),
    "a gap that fitted the buffer": (
        "needless-gap",
        run(*fault("partition", "n1", 9, 19), *OVERRUN, buffer_bytes=LARGE),
    ),
    "a live source called lost": (
        "needless-gap",
        run(got(1, 10), *fault("kill", "n1", 11), gap(11, None), got(11, 1000, at=21)),
    ),
    "stopped by a frozen reader": (
        "source-stopped",
        run(ALL, *fault("slow", "sub", 20, 60), h.Waited(20, 30, "id")),
    ),
    "stopped by many short waits": (
        "source-stopped",
        run(ALL, *(h.Waited(at, at + 1, "id") for at in range(20, 30))),
    ),
    "stopped through one failover after another": (
        "source-stopped",
        run(
            ALL,
            *fault("slow", "sub", 20, 60),
            *(entry for at in range(22, 40, 4) for entry in fault("kill", "n1", at, at + 1)),
            h.Waited(20, 40, "id"),
        ),
    ),
    "hold=0 waits": ("source-stopped", run(ALL, h.Waited(20, 22, "id"), hold_s=0)),
    "late after the healing": (
        "no-recovery",
        run(*fault("partition", "r", 9, 20), got(1, 1000, at=90)),
    ),
    "lost for good, though alive": (
        "no-recovery",
        run(got(1, 10), *fault("partition", "s", 11, 40), gap(11, None, at=26)),
    ),
}


@pytest.mark.parametrize("case", ALLOWED)
def test_what_the_promise_allows_passes(case):
    assert check(ALLOWED[case]).violations == []


@pytest.mark.parametrize("case", FORBIDDEN)
def test_a_violation_is_caught_and_named(case):
    rule, history = FORBIDDEN[case]
    verdict = check(history)
    assert verdict.rules == {rule}
    assert rule in str(verdict)
    assert f"VIOLATION {rule}" in timeline(history, verdict).splitlines()[-1]


def test_a_long_timeline_is_cut_in_the_middle():
    history = run(ALL, *(e for at in range(20, 90) for e in fault("delay", "n1", at, at + 0.5)))
    lines = timeline(history, max_lines=11).splitlines()
    assert len(lines) == 11
    assert "more lines" in lines[5]


def test_the_recorder_folds_runs_but_hides_no_repeat_or_gap():
    recorder = Recorder(lambda: 11.0)
    for seq in (1, 3, 5, 5, 6):
        recorder.delivered("sub", "id", seq)
    recorder.missed("sub", Gap("id", "s", 7, None, "lost"))
    recorder.delivered("sub", "id", 7)
    runs = [list(one.numbers) for one in recorder.take().of(h.Delivered)]
    assert runs == [[1, 3, 5], [5, 6], [7]]
    assert recorder.take().entries == []


def test_files_of_several_processes_merge_into_one_history(tmp_path):
    whole = History.merged([run(*fault("slow", "sub", 9, 19), *OVERRUN)])
    theirs = [entry for entry in whole.entries if hasattr(entry, "subscription")]
    History(theirs).save(tmp_path / "a")
    ours = History([entry for entry in whole.entries if entry not in theirs])
    (tmp_path / "b").write_bytes(ours.json_lines() + b'{"entry":"publ')
    merged = History.merged(History.load(tmp_path / name) for name in "ab")
    assert merged == whole


def test_a_damaged_file_is_refused_with_its_line(tmp_path):
    (tmp_path / "a").write_bytes(run().json_lines() + b"nonsense\n")
    with pytest.raises(InvalidArgument, match="a:7 "):
        History.load(tmp_path / "a")


def test_ten_million_notifications_are_judged_in_seconds():
    entries = [h.Cluster(0, ("n1",)), h.Opened(0, "id", "s", 5, LARGE), subscribed()]
    for at in range(2, 2002):
        first = (at - 2) * 5000 + 1
        entries.append(h.Published(at, at, "id", first, first + 4999, 1, "a/b", 10))
        entries.append(got(first + (at == 1500), first + 4999, at))
    began = time.process_time()
    verdict = check(History(entries))
    assert time.process_time() - began < 5
    assert (verdict.published, verdict.rules) == (10**7, {"silent-loss"})

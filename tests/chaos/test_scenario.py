from pathlib import Path

import pytest

from nexusnotify import InvalidArgument
from nexusnotify_tools.chaos.faults import parse_fault
from nexusnotify_tools.chaos.jobs import ReceiverJob, SourceJob
from nexusnotify_tools.chaos.scenario import BUILT_IN, Scenario, load_scenario
from nexusnotify_tools.chaos.situation import Situation

SAMPLE = """\
nodes 4
options n2 --heartbeat 1
source at n1 rate 20/s size 1kB buffer 1MiB hold 2s
receiver at n4 rate max
500ms throttle 10kB/s n1 to n4
1.5s partition n1 / n2 n3
1min end
"""


def read(folder: Path, content: str | bytes) -> Scenario:
    path = folder / "mine.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_scenario(str(path))


def test_a_scenario_means_what_it_says(tmp_path: Path) -> None:
    scenario = read(tmp_path, SAMPLE)
    assert scenario.layout == {"n1": [], "n2": ["--heartbeat", "1"], "n3": [], "n4": []}
    assert scenario.jobs == [SourceJob("s1", "n1", 20, 1000, 2**20, 2), ReceiverJob("r1", "n4")]
    assert [step.at_s for step in scenario.steps] == [0.5, 1.5, 60]
    throttle = scenario.steps[0].fault
    assert (throttle.amount, throttle.sides, throttle.one_way) == (10_000, (("n1",), ("n4",)), True)


def test_one_step_is_enough(tmp_path: Path) -> None:
    scenario = read(tmp_path, "1s kill n2")
    assert [(job.name, job.node) for job in scenario.jobs] == [("s1", "n1"), ("r1", "n3")]
    assert list(map(str, scenario.steps)) == ["1s kill n2", "4s end"]


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace(" ", "\t"),
        SAMPLE.replace(" ", "\N{NO-BREAK SPACE}"),
        SAMPLE.upper(),
        SAMPLE.replace("\n", "  # why\n\n   # größer\n  ").encode("cp1252"),
        SAMPLE.replace("500ms", "500 ms").replace("kB", " kB").replace("20/s", "20 /s"),
        SAMPLE.rstrip(),
    ],
    ids=lambda _: "",
)
def test_it_reads_the_same_however_it_was_saved(tmp_path: Path, content: str | bytes) -> None:
    assert read(tmp_path, content) == read(tmp_path, SAMPLE)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_scenario_prints_as_a_file_that_reads_the_same(
    tmp_path: Path, name: str
) -> None:
    scenario = load_scenario(name)
    again = read(tmp_path, str(scenario))
    assert (again.layout, again.jobs, again.steps) == (
        scenario.layout,
        scenario.jobs,
        scenario.steps,
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1s partiton n1", "did you mean partition?"),
        ("kill n1", "begins with its time"),
        ("2 kill n1", "'2' is not a time"),
        ("-1s kill n1", "is not a time"),
        ("1s kill n4", "'n4' is not a node"),
        ("1s kill r1", "'r1' is not a node"),
        ("1s kill", "needs a name"),
        ("1s kill n1;2s kill n1", "cannot kill n1, which is down"),
        ("1s thaw n1", "cannot thaw n1, which is running"),
        ("2s heal;1s heal", "1s is before 2s"),
        ("1s end;2s heal", "nothing can follow"),
        ("1s kill n1 n2 n3", "every node is down"),
        ("1s partition n1 / n1 n2", "n1 is named twice"),
        ("1s partition n1 n2 n3", "no link lies between"),
        ("1s partition n1 /", "a side has no names"),
        ("1s partition n1 to n2", "cuts both ways"),
        ("1s one-way n1 / n2", "needs `to`"),
        ("1s heal n1", "takes no names"),
        ("1s delay n1", "for example: delay 200ms"),
        ("1s throttle 0kB/s", "at least 1B/s"),
        ("1s heal;source at n1", "before the first step"),
        ("nodes 0", "give 1 to 64"),
        ("nodes five", "not a number of nodes"),
        ("source at n1;nodes 4", "must be the first"),
        ("sorce at n1", "did you mean source?"),
        ("source rate 5", "needs a node"),
        ("source at n1 rate", "with a value"),
        ("source at n1 rate nan", "is not a rate"),
        ("source at n1 size 2MiB", "size is 2,097,152 bytes"),
        ("receiver at n1 hold 1s", "not a setting of a receiver"),
        ("options --hartbeat 1", "--heartbeat"),
        ("options --lease 0", "lease is 0"),
        ("options --listen ftp://127.0.0.1:0", "unknown scheme"),
        ("options --join tcp://127.0.0.1:1", "join only each other"),
        ("options --discovery", "join only each other"),
        ("options --secret-file cluster.secret", "with no secret"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path: Path, lines: str, message: str) -> None:
    with pytest.raises(InvalidArgument) as raised:
        read(tmp_path, "# a comment\n\n" + lines.replace(";", "\n") + "\n\n")
    assert f"mine.txt:{3 + lines.count(';')}: " in str(raised.value)
    assert message in str(raised.value)


@pytest.mark.parametrize("content", [b"", b"# only this", b"PK\x03\x04", bytes(range(256))])
def test_what_is_no_scenario_is_refused(tmp_path: Path, content: bytes) -> None:
    with pytest.raises(InvalidArgument, match=r"mine\.txt"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("fault", "links"),
    [
        ("partition n1", "n1>n2 n1>n3 n2>n1 n3>n1"),
        ("partition n1 | n2", "n1>n2 n2>n1"),
        ("partition n1 / n2 / n3", "n1>n2 n1>n3 n2>n1 n2>n3 n3>n1 n3>n2"),
        ("partition n1 / clients", "n1>sources n1>receivers sources>n1 receivers>n1"),
        ("one-way n1", "n1>n2 n1>n3"),
        ("one-way n2,sources to n1", "n2>n1 sources>n1"),
        ("delay 1s", "n1>n2 n1>n3 n2>n1 n2>n3 n3>n1 n3>n2"),
        ("throttle 1kB/s n3 to receivers", "n3>receivers"),
    ],
)
def test_a_fault_strikes_exactly_the_links_between_its_sides(fault: str, links: str) -> None:
    situation = Situation(["n1", "n2", "n3"])
    situation.apply(parse_fault(fault))
    assert set(map(">".join, situation.links)) == set(links.split())

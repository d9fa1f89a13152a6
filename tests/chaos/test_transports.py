from pathlib import Path

import pytest

from nexusnotify import InvalidArgument
from nexusnotify_tools.chaos.layout import settings_of
from nexusnotify_tools.chaos.scenario import load_scenario
from tests.cli.commands import finished

# The built-in partition and kill scenarios, shortened and played one after the other.
SCENARIO = """nodes {nodes}
options --heartbeat 1 --lease 2
source at n1 rate 100/s
.5s partition n1
3s heal
4s kill n1
4.2s restart n1
4.5s kill n{nodes}
4.7s restart n{nodes}
5s end
"""


def schemes(path: Path) -> list[list[str]]:
    layout = load_scenario(str(path)).layout.values()
    return [[url.partition(":")[0] for url in settings_of(flags).listen] for flags in layout]


def test_mixed_nodes_take_turns_and_the_printed_scenario_reads_the_same(tmp_path: Path) -> None:
    path = tmp_path / "mine"
    path.write_text("nodes 4\ntransport soap\ntransport mixed\n")
    expected = [["http"], ["tcp", "http"], ["tcp"], ["http"]]
    assert schemes(path) == expected
    path.write_text(str(load_scenario(str(path))))
    assert schemes(path) == expected
    path.write_text("transport sopa\n")
    with pytest.raises(InvalidArgument, match=r":1: .* did you mean soap"):
        load_scenario(str(path))


@pytest.mark.parametrize(("transport", "nodes"), [("soap", 2), ("mixed", 3)])
def test_the_promise_holds_through_a_partition_and_kills(tmp_path, transport, nodes) -> None:
    (tmp_path / "mine").write_text(SCENARIO.format(nodes=nodes))
    result = finished("chaos", "run", "mine", "--transport", transport, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the promise held" in result.stdout and "Traceback" not in result.stderr
    assert "--listen=http://" in (tmp_path / "chaos-mine.html").read_text()

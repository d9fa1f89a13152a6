"""The examples of docs/chaos.md."""

import re
import subprocess
import sys
from pathlib import Path

from nexusnotify_tools.chaos.scenario import BUILT_IN, load_scenario

MANUAL = (Path(__file__).parents[2] / "docs" / "chaos.md").read_text()
BLOCKS = dict(re.findall(r"^```(\w*)\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL))


def test_the_fixture_works_in_a_project_that_has_only_installed_us(tmp_path: Path) -> None:
    (tmp_path / "test_example.py").write_text(BLOCKS["python"])
    subprocess.run([sys.executable, "-m", "pytest", "--strict-markers"], cwd=tmp_path, check=True)


def test_the_scenario_can_be_read_and_the_built_in_ones_are_listed(tmp_path: Path) -> None:
    (tmp_path / "example").write_text(BLOCKS[""])
    assert len(load_scenario(str(tmp_path / "example")).steps) == 3
    assert [name for name in BUILT_IN if f"`{name}`" not in MANUAL] == []

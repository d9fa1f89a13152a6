import pytest
from click.testing import CliRunner

from nexusnotify import NotificationSource
from nexusnotify_tools.cli.sub import command
from tests.cli.commands import json_lines, running_node, subscribed


async def test_sub_prints_only_what_was_not_foreseen():
    flags = "--json", "--count", "3", "--tolerance", "a=1", "--tolerance", "b=c=0.5,,linear"
    with running_node() as (_, url), subscribed(url, "level", *flags) as sub:
        async with NotificationSource(url) as source:
            for a in (0, 1, 2, 3, 4):
                await source.publish("level", {"a": a, "b=c": 7})
        assert [line["data"]["a"] for line in json_lines(sub)] == [0, 2, 4]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (["a"], "is not FIELD=ERROR"),
        (["=1"], "is not FIELD=ERROR"),
        (["a=1,soon"], "is not FIELD=ERROR"),
        (["a=-1"], "at least 0"),
        (["a=1,0"], "max_silence is 0"),
        (["a=1,5,kalman"], "there is no model 'kalman'"),
        (["a=1", "a=2"], "given twice"),
    ],
)
def test_a_bad_tolerance_is_a_usage_error(given, complaint):
    result = CliRunner().invoke(command, ["level", *(f"--tolerance={one}" for one in given)])
    assert result.exit_code == 2
    assert complaint in result.output

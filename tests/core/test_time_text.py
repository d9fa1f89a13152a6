from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify import InvalidArgument
from nexusnotify.time_text import parse_start, parse_time

EIGHT = datetime(2026, 1, 2, 8, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        *((one, timedelta(hours=1)) for one in ("1h", "-1h", "60m", " 1 Hour ago", "30m1800s")),
        ("now", timedelta(0)),
        ("2026-01-02T08:00Z", EIGHT),
        ("2026-01-02t08:00:00.000z", EIGHT),
        ("2026-01-02 08:00 UTC", EIGHT),
        ("2026-01-02T02:00-06:00", EIGHT),
        ("20260102T0800Z", EIGHT),
    ],
)
def test_a_time_is_an_instant_or_how_long_ago(text, meaning):
    assert parse_time("since", text) == meaning


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        *((one, "how long ago") for one in ("", "60", "1767340800", "+1h", "1x", "2026-13-01T08Z")),
        *((one, "give 2026-01-02T00:00:00Z") for one in ("2026-01-02", "20260102")),
        ("2026-01-02T08:00", "no time zone"),
    ],
)
def test_what_could_mean_two_times_is_refused(text, remedy):
    with pytest.raises(InvalidArgument, match=f"since is .*{remedy}"):
        parse_time("since", text)


def test_no_length_is_too_long():
    assert parse_time("since", "999999999999999y").days > 9999 * 365


def test_a_start_may_also_be_a_word_or_a_cursor():
    starts = [parse_start("start", one) for one in ("now", "last", "c2.AAAA", "5m")]
    assert starts == ["now", "last", "c2.AAAA", timedelta(minutes=5)]

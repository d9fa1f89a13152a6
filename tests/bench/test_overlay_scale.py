"""The cost of lookups and of idling, at sizes that are quick to simulate."""

import pytest

from nexusnotify_tools.bench.overlay_scale import EXACT, LOGARITHMIC, grows_as_log, measure


@pytest.mark.parametrize(("nodes", "most_messages"), [(6, 0), (28, 50)])
def test_lookups_are_exact_and_idling_is_cheap(nodes, most_messages):
    figures = {name: value for name, value, _ in measure(nodes)}
    assert set(LOGARITHMIC) < set(figures)
    assert figures[EXACT] == 100
    assert most_messages / 2 <= figures["messages per lookup"] <= most_messages
    links = figures["median node's links"]
    assert min(nodes - 1, 20) <= links <= figures["busiest node's links"] < nodes
    assert links <= figures["median node's idle messages"] < 1.6 * links


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ((10, 20, 30), True),
        ((0, 40, 50), True),
        ((20, 18, 20), True),
        ((10, 20, 38), False),
        ((3.2, 10, 32), False),  # a square root
        ((9, 99, 999), False),
    ],
)
def test_growth_is_judged_against_a_line_in_log_n(values, verdict):
    assert grows_as_log(dict(zip((10, 100, 1000), values, strict=True))) == verdict

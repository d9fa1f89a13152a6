"""The Intel lab's 612,000 temperatures in file order, keyed by mote, across two nodes."""

import gzip
from datetime import datetime

import pytest

from nexusnotify.predict.tolerances import Tolerance
from tests.files.test_public_data import DATA
from tests.predictors.series import Judge, Reading, publish
from tests.support import until

READINGS = DATA / "intel-lab" / "readings.txt.gz"
pytestmark = pytest.mark.skipif(not READINGS.is_file(), reason="the public data sets are absent")

PERCENT_SENT = {
    "constant": {0.01: 48.1, 0.1: 11.0, 0.5: 2.2},
    "linear": {0.01: 56.5, 0.1: 8.9, 0.5: 1.7},
    "autoregressive": {0.01: 56.4, 0.1: 9.4, 0.5: 1.9},
}
# Each takes several seconds, so all but one are left to `pytest -m bench`.
CASES = [
    pytest.param(
        model, error, marks=[] if (model, error) == ("constant", 0.5) else pytest.mark.bench
    )
    for model, shares in PERCENT_SENT.items()
    for error in shares
]


@pytest.fixture(scope="module")
def readings():
    with gzip.open(READINGS, "rt") as file:
        rows = (line.split(" ") for line in file)
        return [
            Reading(mote, datetime.fromisoformat(f"{day}T{time}Z"), float(value))
            for day, time, _, mote, value, *_ in rows
            if mote and value
        ]


@pytest.mark.parametrize(("model", "error"), CASES)
async def test_the_share_that_is_sent_and_the_bound(cluster, readings, model, error):
    home, away = await cluster.nodes(2)
    judge = Judge(readings, error)
    judge.subscription = await cluster.receiver(away).subscribe(
        "lab/*", judge, tolerance={"level": Tolerance(error, model=model)}, on_gap=judge.gaps.append
    )
    source = cluster.source(home)
    await publish(source, readings)
    result = await source.flush(timeout=100)
    assert (result.delivered, result.overrun) == (1, 0)
    await until(lambda: not judge.subscription._consumer.inbox.has_queue, 100)
    await until(lambda: not judge.subscription._consumer.inbox.ready)
    assert judge.gaps == []
    # A large page has no room for all parameters, so under a backlog a little more is sent.
    slack = 0.05 if model == "constant" else 0.3
    share = 100 - 100 * judge.check() / len(readings)
    assert share == pytest.approx(PERCENT_SENT[model][error], abs=slack)

"""The built-in models, installed ones, and what is refused."""

import math
import sys

import pytest

from nexusnotify import InvalidArgument
from nexusnotify.predict import predictors
from nexusnotify.predict.tolerances import Tolerance
from nexusnotify.selectors import thinning
from tests.predictors.series import Judge, Reading, at, publish
from tests.support import virtual

PLUGIN = """
from nexusnotify.predict.predictors import Predictor

class Halving(Predictor):
    @staticmethod
    def predict(value, parameters, elapsed):
        return value * 0.5**elapsed

class Broken(Halving):
    def observe(self, value, elapsed):
        raise RuntimeError

class Endless(Halving):
    def parameters(self):
        return [float("inf")]
"""
NAMES = ("Halving", "Broken", "Endless", "Missing", "__name__")
HALVES = [Reading("k", at(n), 64 / 2**n) for n in range(6)]


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "decay.py").write_text(PLUGIN)
    info = tmp_path / "decay-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: decay\nVersion: 1\n")
    entries = "".join(f"{name.lower()} = decay:{name}\n" for name in NAMES)
    (info / "entry_points.txt").write_text(f"[nexusnotify.predictors]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("decay", None)
    predictors._installed.cache_clear()
    thinning._warn_once.cache_clear()


async def sent(cluster, readings, tolerance):
    home, away = await cluster.nodes(2)
    judge = Judge(readings, tolerance.error)
    judge.subscription = await cluster.receiver(away).subscribe(
        "lab/*", tolerance={"level": tolerance}
    )
    source = cluster.source(home)
    await publish(source, readings)
    await source.flush()
    await drain_into(judge)
    return len(readings) - judge.check()


async def drain_into(judge):
    try:
        while True:
            judge(await judge.subscription.receive(timeout=1))
    except TimeoutError:
        return


@pytest.mark.parametrize("step_s", [0.001, 3600])
@pytest.mark.parametrize(
    ("model", "shape", "most"),
    [
        ("linear", lambda n: n / 10, 100),
        ("autoregressive", lambda n: n / 10, 15),
        ("autoregressive", lambda n: 5 * math.sin(n / 3), 15),
    ],
)
@virtual
async def test_a_model_foresees_its_kind_of_series_at_any_pace(cluster, model, shape, most, step_s):
    readings = [Reading("k", at(n * step_s), shape(n)) for n in range(600)]
    assert await sent(cluster, readings, Tolerance(0.09, model=model)) <= most


@virtual
async def test_an_installed_model_is_found_by_name(cluster, plugin):
    assert await sent(cluster, HALVES, Tolerance(0.001, model="halving")) == 1


@pytest.mark.parametrize("model", ["broken", "endless"])
@virtual
async def test_a_model_that_fails_has_everything_sent(cluster, plugin, model, caplog):
    assert await sent(cluster, HALVES, Tolerance(0.001, model=model)) == len(HALVES)
    assert caplog.text.count(f"a model among '{model}' failed") == 1
    assert cluster.members[0]._core.budget.lent_bytes == 0


@virtual
async def test_a_node_that_lacks_the_model_sends_everything(cluster, plugin, monkeypatch, caplog):
    monkeypatch.setattr(thinning, "predictor_named", lambda _: predictors.predictor_named("absent"))
    assert await sent(cluster, HALVES, Tolerance(0.001, model="halving")) == len(HALVES)
    assert "there is no model 'absent'" in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(({"error": one}, "give a finite number") for one in (-1, math.nan, 10**400, "1", True)),
        ({"max_silence": 0}, "max_silence is 0"),
        ({"model": predictors.Constant}, "it must be text"),
        ({"model": "kalman"}, "the installed ones are: .*autoregressive.*halving"),
        ({"model": "missing"}, "cannot be loaded"),
        ({"model": "__name__"}, "must be a Predictor class"),
    ],
)
def test_a_bad_tolerance_is_refused(plugin, options, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        Tolerance(**{"error": 1, **options})


@virtual
async def test_bad_arguments_are_refused(cluster):
    receiver, one = cluster.receiver(await cluster.node()), Tolerance(1)
    many = {f"f{n}": one for n in range(101)}
    for given, complaint in [
        (one, "give a dict"),
        ({"a": 0.1}, "give a dict"),
        ({"": one}, "has no name"),
        ({1: one}, "must be text"),
        (many, "101 fields; the limit is 100"),
    ]:
        with pytest.raises(InvalidArgument, match=complaint):
            await receiver.subscribe("a", tolerance=given)
    with pytest.raises(InvalidArgument, match="subscribe with tolerance"):
        (await receiver.subscribe("a", tolerance={})).estimate("a")
    subscription = await receiver.subscribe("a", tolerance={"a": one})
    with pytest.raises(InvalidArgument, match="those with a tolerance are 'a'"):
        subscription.estimate("b")
    with pytest.raises(InvalidArgument, match="key is 7; it must be text"):
        subscription.estimate("a", 7)
    with pytest.raises(InvalidArgument, match="aware datetime"):
        subscription.estimate("a", time=5)

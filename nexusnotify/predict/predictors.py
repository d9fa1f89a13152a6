"""The models by which a reading is foreseen from the last one that was sent."""

import cmath
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted

ENTRY_POINT_GROUP = "nexusnotify.predictors"


class Predictor(ABC):
    """A model of one field in one series.

    The source's node makes an instance and shows it every reading. Each reading that is sent
    carries the instance's `parameters`, and from those both sides `predict` the next ones.
    """

    def observe(self, value: float, elapsed: float) -> None:  # noqa: B027 (it is optional)
        """Learn from a reading, `elapsed` seconds after the one before, or 0 for the first."""

    def parameters(self) -> Sequence[float]:
        """Up to 32 finite numbers, which are sent with the reading that was just observed."""
        return ()

    @staticmethod
    @abstractmethod
    def predict(value: float, parameters: Sequence[float], elapsed: float) -> float:
        """The value `elapsed` seconds after a sent one. It must rest on its arguments alone."""


class Constant(Predictor):
    @staticmethod
    def predict(value: float, parameters: Sequence[float], elapsed: float) -> float:
        return value


class _Paced(Predictor):
    """It counts time in the series' usual step, so it needs no setting for fast or slow ones."""

    step_s = 0.0

    def keep_pace(self, elapsed: float) -> None:
        # An outage or a wrong timestamp must not pass for the usual step.
        step_s = self.step_s or elapsed
        self.step_s = step_s + 0.1 * (min(elapsed, 4 * step_s) - step_s)


class DampedLinear(_Paced):
    """Holt's smoothed trend. Its effect levels off, at what it would add in `HORIZON` steps."""

    LEVEL_GAIN, TREND_GAIN, HORIZON = 0.5, 0.2, 60

    level: float | None = None
    slope = 0.0

    def observe(self, value: float, elapsed: float) -> None:
        if self.level is None or elapsed <= 0:
            self.level = value
            return
        self.keep_pace(elapsed)
        expected = self.predict(self.level, self.parameters(), elapsed)
        change = self.LEVEL_GAIN * (value - expected)
        self.slope += self.TREND_GAIN * change / max(elapsed, self.step_s)
        self.level = expected + change

    def parameters(self) -> Sequence[float]:
        return self.slope, self.HORIZON * self.step_s

    @staticmethod
    def predict(value: float, parameters: Sequence[float], elapsed: float) -> float:
        slope, horizon_s = parameters
        if not horizon_s:
            return value
        return value + slope * horizon_s * elapsed / (horizon_s + abs(elapsed))


class Autoregressive(_Paced):
    """Each change is a weighted sum of the two before it, fitted by fading least squares."""

    MEMORY, HORIZON = 0.98, 100

    value: float | None = None
    changes: tuple[float, ...] = ()  # the last two, the newest first
    sums = (0.0,) * 5

    def observe(self, value: float, elapsed: float) -> None:
        if self.value is not None and elapsed > 0:
            self.keep_pace(elapsed)
            change = (value - self.value) / max(1, round(elapsed / self.step_s))
            if len(self.changes) == 2:
                self._fit(change, *self.changes)
            self.changes = change, *self.changes[:1]
        self.value = value

    def _fit(self, y: float, a: float, b: float) -> None:
        aa, ab, bb, ay, by = self.sums
        m = self.MEMORY
        self.sums = m * aa + a * a, m * ab + a * b, m * bb + b * b, m * ay + a * y, m * by + b * y

    def parameters(self) -> Sequence[float]:
        aa, ab, bb, ay, by = self.sums
        ridge = 1e-6 * (aa + bb)  # on a straight line the two changes cannot be told apart
        aa, bb = aa + ridge, bb + ridge
        determinant = aa * bb - ab * ab
        if not determinant > 0:
            return 0.0, 0.0, 0.0, 0.0, 0.0
        first, second = (ay * bb - by * ab) / determinant, (by * aa - ay * ab) / determinant
        # With a root outside the unit circle, the changes would grow without end.
        root = cmath.sqrt(first * first + 4 * second)
        growth = max(1.0, abs(first + root) / 2, abs(first - root) / 2)
        return self.step_s, first / growth, second / growth**2, *self.changes

    @staticmethod
    def predict(value: float, parameters: Sequence[float], elapsed: float) -> float:
        step_s, first, second, newer, older = parameters
        if not step_s or elapsed <= 0:
            return value
        steps, part = divmod(min(elapsed / step_s, Autoregressive.HORIZON), 1)
        for _ in range(int(steps)):
            newer, older = first * newer + second * older, newer
            value += newer
        return value + part * (first * newer + second * older)


_BUILT_IN: dict[str, type[Predictor]] = {
    "constant": Constant,
    "linear": DampedLinear,
    "autoregressive": Autoregressive,
}


def predictor_named(name: str) -> type[Predictor]:
    """A built-in or installed model, or `InvalidArgument`."""
    found = _BUILT_IN.get(name) or _installed(name)
    if isinstance(found, str):
        raise InvalidArgument(found)
    return found


@lru_cache(maxsize=256)
def _installed(name: str) -> type[Predictor] | str:
    """Or else why not. That is remembered too, since looking takes tens of milliseconds."""
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    if name not in found.names:
        known = ", ".join(sorted({*_BUILT_IN, *found.names}))
        return f"there is no model {quoted(name)}; the installed ones are: {known}"
    try:
        model = found[name].load()
    except Exception as error:
        return f"the model {quoted(name)} cannot be loaded: {error!r} (install its package again)"
    if not isinstance(model, type) or not issubclass(model, Predictor):
        return f"the model {quoted(name)} is {found[name].value}; it must be a Predictor class"
    return model

"""The scales of charts, with round ticks."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    ticks: list[float]
    low: float
    high: float
    logarithmic: bool = False

    def share(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(highest: float, most_steps: int) -> Axis:
    rough = (highest or 1) / most_steps
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    ticks = [step * count for count in range(math.ceil((highest or 1) / step) + 1)]
    return Axis(ticks, 0, ticks[-1])


def logarithmic_axis(values: Sequence[float]) -> Axis:
    positive = [value for value in values if value > 0] or [1]
    low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
    ticks = [10.0**power for power in range(low, max(high, low + 1) + 1)]
    return Axis(ticks, ticks[0], ticks[-1], logarithmic=True)

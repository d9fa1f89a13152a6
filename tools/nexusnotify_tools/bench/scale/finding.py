"""What a scale case reports."""

from dataclasses import dataclass

MB = 1_000_000
_OF_DELIVERY = ("delivered", "repeated or out of order")


@dataclass(frozen=True)
class Finding:
    """One measured figure. `met` is None where there is no target."""

    case: str
    figure: str
    value: float
    unit: str
    target: str = ""
    met: bool | None = None

    @property
    def shows_loss(self) -> bool:
        return self.figure in _OF_DELIVERY and not self.met


def under(case: str, figure: str, value: float, unit: str, limit: float) -> Finding:
    return Finding(case, figure, value, unit, f"under {limit:g}", value < limit)

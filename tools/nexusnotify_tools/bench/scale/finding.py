"""What a scale case reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One measured figure. `met` is None where there is no target."""

    case: str
    figure: str
    value: float
    unit: str
    target: str = ""
    met: bool | None = None

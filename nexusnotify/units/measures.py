"""What a unit's dimension, scale and offset may be."""

from fractions import Fraction

# Starts the dimension of a unit for temperature differences, to which no offset may be added.
DIFFERENCE = "difference of "
# Starts the dimension of a unit such as dBm, which no scale and offset can convert.
NON_LINEAR = "non-linear "


def is_sound(scale: float | Fraction, offset: float | Fraction) -> bool:
    """Within these bounds, the ratio of any two units is a float."""
    return 1e-100 < scale < 1e100 and -1e100 < offset < 1e100

"""Reads the name of a unit. Only clients do, so that nodes never load pint."""

import re
import threading
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import pint

from nexusnotify.errors import InvalidUnits
from nexusnotify.limits import MAX_NAME_BYTES
from nexusnotify.units.measures import DIFFERENCE, NON_LINEAR, is_sound

_SPELLINGS = {
    "℃": "degC",
    "℉": "degF",
    "Celsius": "degC",
    "Fahrenheit": "degF",
    "Kelvin": "K",
    "\N{MASCULINE ORDINAL INDICATOR}": "°",
    "%RH": "%",
    "\N{MIDDLE DOT}": "*",
}
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
# pint evaluates whatever arithmetic it is given, 9**9**9 included, so it gets only these.
_FACTOR = re.compile(
    r"(?P<name>(?:[^\W\d]|[°%‰])(?:[^\W\d]|2(?=O))*)(?:(?:\^|\*\*)?(?P<power>-?\d(?:\.\d)?))?"
    r"|(?P<sign>[*/() ]|^1(?= ?/|$))"
)
_lock = threading.Lock()  # a registry defines prefixed units as it meets them


@lru_cache(maxsize=1024)
def measure(name: str) -> tuple[str, float, float]:
    """A unit's dimension, scale and offset. An error's text continues a sentence that names it."""
    text = _plain(name)
    with _lock:
        try:
            dimension, scale, offset = _measure(_registry(), text)
        except Exception:  # its parser lets through anything from TokenError to AssertionError
            raise _unknown() from None
    if not is_sound(scale, offset) or len(dimension) > MAX_NAME_BYTES:
        raise InvalidUnits("which is too far from any base unit; the limit is a factor of 1e100")
    return dimension, float(scale), float(offset)


def _plain(name: str) -> str:
    for usual, known in _SPELLINGS.items():
        name = name.replace(usual, known)
    name = re.sub(r"(?:°|\bdeg(?:rees?)?) +(?:deg)?([CF])\b", r"deg\1", name)
    name = name.strip().translate(_SUPERSCRIPTS)
    if re.search(r"(?:\^|\*\*)-?[1-9]\d", name):
        raise InvalidUnits("which has too large an exponent; give one from -9 to 9")
    if _FACTOR.sub("", name) or re.search(r"\* *\*(?!-?\d)|\) *\*\*|/ */", name):
        raise _unknown()
    return _FACTOR.sub(
        lambda found: f"{found['name']}**({found['power']})" if found["power"] else found[0], name
    )


def _unknown() -> InvalidUnits:
    return InvalidUnits("which is unknown; write units as in degC, km/h, m/s^2, hPa or %")


@cache
def _registry() -> Any:
    registry: Any = pint.UnitRegistry(non_int_type=Fraction, on_redefinition="ignore")
    registry.define("ppb = 1e-9")
    return registry


def _measure(registry: Any, text: str) -> tuple[str, Fraction, Fraction]:
    unit = registry.parse_units(text)
    zero = registry.Quantity(Fraction(0), unit)
    names = dict(zero.unit_items())
    if any(_is_logarithmic(registry, name) for name in names):
        return NON_LINEAR + _spell(names), Fraction(1), Fraction(0)
    scale, root = registry.get_root_units(unit, check_nonmult=False)
    # Root units keep angles and bits apart from plain numbers, where pint's dimensions do not:
    # by those, 60 rpm would be 6.28 Hz.
    dimension = _spell(dict(registry.Quantity(1, root).unit_items()))
    if dimension == "kelvin^1" and any(name.startswith("delta_") for name in names):
        dimension = DIFFERENCE + dimension
    return dimension, Fraction(scale), Fraction(zero.to(root).magnitude)


def _is_logarithmic(registry: Any, name: str) -> bool:
    definition = registry._units.get(name.removeprefix("delta_"))  # nothing public tells
    return bool(definition and definition.is_logarithmic)


def _spell(powers: dict[str, Any]) -> str:
    return " ".join(f"{name}^{float(powers[name]):g}" for name in sorted(powers) if name != "count")

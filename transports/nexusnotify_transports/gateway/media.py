"""Media types, as `Content-Type` and `Accept` have them."""

import re
from collections.abc import Iterable
from functools import lru_cache

_PARAMETER = re.compile(r';\s*([^\s;=]+)\s*=\s*(?:"([^"]*)"|([^\s;]*))')
_ZERO = re.compile(r"0(\.0*)?")
_remembered = lru_cache(16)  # callers send the same few types, but one may be 64 KiB


@_remembered
def essence(content_type: str) -> str:
    """A media type without its parameters."""
    return content_type.partition(";")[0].strip().lower()


@_remembered
def is_json(content_type: str) -> bool:
    return essence(content_type).endswith(("/json", "+json"))


@_remembered
def parameter(content_type: str, name: str) -> str | None:
    """Damaged parameters are passed over."""
    for found in _PARAMETER.finditer(content_type):
        if found[1].lower() == name:
            return found[2] or found[3]
    return None


def accepted(headers: Iterable[str]) -> set[str]:
    """The ranges of the `Accept` headers, but for those that `q=0` rules out."""
    ranges = (",".join(headers) or "*/*").split(",")
    return {essence(one) for one in ranges if not _ZERO.fullmatch(parameter(one, "q") or "1")}

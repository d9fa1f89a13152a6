"""Readers and writers of the schema's records, made once from spyne's description of them.

spyne's own take many times as long, misread the offset -03:30 and " true ", and give an absent
element the default that XML Schema has for an empty one.
"""

import base64
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify_transports.soap.compat import spyne
from nexusnotify_transports.soap.faults import NAMESPACE

Convert = Callable[[Any], Any]


def reader(kind: Any) -> Convert:
    """It takes a valid element, and gives an object with an attribute for each field.

    An absent one is None, and one that may repeat is a list. It raises ValueError or OverflowError.
    """
    record = type(kind.get_type_name(), (), dict.fromkeys(kind._type_info))
    members = {}
    for name, member in kind._type_info.items():
        is_record = issubclass(member, spyne.ComplexModel)
        read = reader(member) if is_record else _forms(member)[0]
        about = is_record, member.Attributes.default, _repeats(member)
        members[f"{{{NAMESPACE}}}{name}"] = name, read, *about

    def read_record(element: Any) -> Any:
        made = record()
        fields = vars(made)
        for child in element:
            name, read, is_record, default, repeats = members[child.tag]
            if is_record:
                value = read(child)
            elif text := child.text:
                value = read(text)
            else:
                value = read("") if default is None else default
            if repeats:
                fields.setdefault(name, []).append(value)
            else:
                fields[name] = value
        return made

    return read_record


def writer(kind: Any) -> Callable[[Mapping[str, Any]], str]:
    """It takes a mapping, in which a list repeats its element and None leaves it out."""
    members = []
    for name, member in kind._type_info.items():
        write = writer(member) if issubclass(member, spyne.ComplexModel) else _forms(member)[1]
        members.append((name, f"<{name}>", f"</{name}>", write, _repeats(member)))

    def write_record(fields: Mapping[str, Any]) -> str:
        parts: list[str] = []
        for name, start, end, write, repeats in members:
            if (given := fields.get(name)) is None:
                continue
            if repeats:
                for one in given:
                    parts += start, write(one), end
            else:
                parts += start, write(given), end
        return "".join(parts)

    return write_record


def _repeats(member: Any) -> bool:
    return bool(member.Attributes.max_occurs != 1)


def _forms(member: Any) -> tuple[Convert, Convert]:
    """How a value is read from its text, and written."""
    forms: dict[Any, tuple[Convert, Convert]] = {
        spyne.Unicode: (str, _escaped),
        spyne.Integer: (int, str),
        spyne.Double: (float, str),
        spyne.Boolean: (lambda text: text.strip() in ("true", "1"), lambda flag: str(flag).lower()),
        spyne.DateTime: (_read_time, datetime.isoformat),
        spyne.ByteArray: (_read_base64, lambda data: base64.b64encode(data).decode()),
    }
    return next(pair for kind, pair in forms.items() if issubclass(member, kind))


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("\r", "&#13;")


def _read_time(text: str) -> datetime:
    """XML Schema also has 24:00:00, for the end of a day."""
    if "T24:" in text:
        return _read_time(text.replace("T24:", "T00:")) + timedelta(days=1)
    return datetime.fromisoformat(text.strip())


def _read_base64(text: str) -> bytes:
    """The schema's validator passes over foreign characters, and so would a lax decoder."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not base64 (use the alphabet with + and /)") from None

"""The SOAP 1.1 envelopes of a link. Each holds one element, with attributes and base64 text."""

from collections.abc import Callable
from html import escape
from xml.parsers import expat

import pybase64

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import KIB, quoted

NAMESPACE = "urn:nexusnotify:link:1"
CONTENT_TYPE = "text/xml; charset=utf-8"
MAX_DATA_BYTES = 384 * KIB

_SOAP = "http://schemas.xmlsoap.org/soap/envelope/"
_HEAD = f'<?xml version="1.0" encoding="utf-8"?><s:Envelope xmlns:s="{_SOAP}"><s:Body>'.encode()
_TAIL = b"</s:Body></s:Envelope>"
_PATH = [f"{_SOAP} Envelope", f"{_SOAP} Body"]
_MAX_MARKUP_BYTES = 4 * KIB
_MAX_BODY_BYTES = MAX_DATA_BYTES * 3 // 2  # base64, with room for line breaks
_MAX_ELEMENTS = 32


def envelope(name: str, data: bytes = b"", **attributes: object) -> bytes:
    """The attributes are ours, and so need no escaping. Those that are None are left out."""
    given = "".join(f' {key}="{one}"' for key, one in attributes.items() if one is not None)
    start, end = f'<{name} xmlns="{NAMESPACE}"{given}>', f"</{name}>"
    text = pybase64.b64encode(data)
    return b"".join((_HEAD, start.encode(), text, end.encode(), _TAIL))


def fault(code: str, text: str) -> bytes:
    inner = f"<faultcode>s:{code}</faultcode><faultstring>{escape(text)}</faultstring>"
    return b"".join((_HEAD, f"<s:Fault>{inner}</s:Fault>".encode(), _TAIL))


class EnvelopeParser:
    """Parses an envelope as it arrives, and raises `ProtocolError` at the first thing wrong.

    `begun` is called with each element's start, before any data is kept. It returns what to tell
    of the data's progress, or None if this element carries none.
    """

    def __init__(self, begun: Callable[["EnvelopeParser"], Callable[[int], None] | None]) -> None:
        self.name = ""
        self.attributes: dict[str, str] = {}
        self._begun = begun
        self._progress: Callable[[int], None] | None = None
        self._open: list[str] = []
        self._text: list[str] = []
        self._size_bytes = self._elements = 0
        self._parser = parser = expat.ParserCreate("utf-8", " ")
        parser.StartDoctypeDeclHandler = self._doctype
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda _: self._open.pop()
        parser.CharacterDataHandler = self._characters
        parser.buffer_text = True

    @property
    def ends(self) -> bool:
        return self.attributes.get("end") in ("true", "1")

    def feed(self, chunk: bytes) -> None:
        # The start comes alone, because it decides how much may follow.
        room = _MAX_MARKUP_BYTES - self._size_bytes
        for part in (chunk[:room], chunk[room:]) if 0 < room < len(chunk) else (chunk,):
            self._size_bytes += len(part)
            limit = _MAX_BODY_BYTES if self._progress else _MAX_MARKUP_BYTES
            if self._size_bytes > limit:
                raise ProtocolError(f"the envelope is over its limit of {limit:,} bytes")
            self._parse(part, last=False)

    def finish(self) -> bytes:
        """The data. A fault is raised, with its text."""
        self._parse(b"", last=True)
        del self._parser  # its handlers refer to us, which would leave the text to the collector
        text, self._text = "".join(self._text), []
        if not self.name:
            raise ProtocolError("the envelope's body is empty")
        if self.name == "Fault":
            raise ProtocolError(f"it answered with a fault: {' '.join(text.split())[:300]}")
        try:
            try:
                return pybase64.b64decode(text, validate=True)
            except ValueError:  # XML allows white space in it
                return pybase64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise ProtocolError("the data is not base64") from None

    def _parse(self, part: bytes, *, last: bool) -> None:
        try:
            self._parser.Parse(part, last)
        except expat.ExpatError as error:
            raise ProtocolError(f"the XML is malformed: {error}") from None

    def _doctype(self, *_: object) -> None:
        raise ProtocolError("a DOCTYPE is not allowed in SOAP")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._elements += 1
        if self._elements > _MAX_ELEMENTS:
            raise ProtocolError(f"the envelope has more than {_MAX_ELEMENTS} elements")
        if not self._open and tag != _PATH[0]:
            raise ProtocolError("it is not a SOAP 1.1 envelope")
        if self._open == _PATH:
            namespace, _, name = tag.rpartition(" ")
            if self.name or namespace != (_SOAP if name == "Fault" else NAMESPACE):
                raise ProtocolError(f"{quoted(name)} is not the one element, in {NAMESPACE}")
            self.name, self.attributes = name, attributes
            self._progress = self._begun(self)
        self._open.append(tag)

    def _characters(self, text: str) -> None:
        if self._open[:2] == _PATH and self._open[2:] and self._open[-1] != "faultcode":
            self._text.append(text)
            if self._progress:
                self._progress(len(text))

"""The quick readers and writers agree with spyne's and lxml's own, on generated messages."""

import base64
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest
from lxml import etree

from nexusnotify import Notification
from nexusnotify_transports.soap import items, link_envelope, schema
from nexusnotify_transports.soap.compat import Soap11, spyne
from nexusnotify_transports.soap.contract import RECEIVER, SERVICE, Contract
from nexusnotify_transports.soap.faults import NAMESPACE

ROUNDS = 60
TEXT = [
    "a",
    "é",
    "\U0001f68c",
    " ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "&",
    "<",
    "]]>",
    '"',
    "&amp;",
    "\x85",
    "\u2028",
]
NOT_XML = ["\x00", "\x0b", "\x1f", "\ufffe", "\uffff", "\\"]
# Answers are made requests here, so that they can be read and validated too.
MESSAGES = {
    name + suffix: fields
    for name, pair in (schema.SERVICE | schema.RECEIVER).items()
    for suffix, fields in zip(("", "Response"), pair, strict=True)
    if fields
}
READING = Contract(
    "All", {name.replace("Response", "Answer"): (fields, {}) for name, fields in MESSAGES.items()}
)
SPYNE = Soap11()


def text_of(rng, pieces=TEXT, least=0):
    return "".join(rng.choices(pieces, k=rng.randint(least, 5)))


def value_of(rng, kind):
    if issubclass(kind, spyne.ComplexModel):
        return fields_of(rng, kind._type_info)
    if issubclass(kind, spyne.Unicode):
        return text_of(rng)
    if issubclass(kind, spyne.Integer):
        most = 2**63 if issubclass(kind, spyne.Integer64) else 2**31
        return rng.choice([0, most - 1, rng.randrange(-1000, most)])
    if issubclass(kind, spyne.Double):
        return rng.choice([0.0, 5e-324, 1e22, rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)])
    if issubclass(kind, spyne.Boolean):
        return rng.random() < 0.5
    if issubclass(kind, spyne.ByteArray):
        return rng.randbytes(rng.randint(1, 90))
    # spyne misreads a negative offset that has minutes, and rounds some fractions down.
    zone = timezone(timedelta(minutes=rng.choice([0, 60, 345, 840, -480])))
    return datetime(1900, 1, 1, tzinfo=zone) + timedelta(
        seconds=rng.randrange(10**10) + rng.randrange(4) / 4
    )


def fields_of(rng, kinds):
    fields = {}
    for name, kind in kinds.items():
        least, repeats = kind.Attributes.min_occurs, kind.Attributes.max_occurs != 1
        if values := [value_of(rng, kind) for _ in range(rng.randint(least, 3 if repeats else 1))]:
            fields[name] = values if repeats else values[0]
    return fields


def pairs_of(kinds, value_for):
    """Each child element that is due: its name, its kind and its value."""
    for name, kind in kinds.items():
        if (given := value_for(name)) is not None:
            for one in given if kind.Attributes.max_occurs != 1 else [given]:
                yield name, kind, one


def flat(kinds, record):
    """Of a mapping or of what our reader made, in the form that `read_by_spyne` gives."""
    value_for = record.get if isinstance(record, dict) else lambda name: getattr(record, name)
    return [
        (name, flat(kind._type_info, one) if issubclass(kind, spyne.ComplexModel) else one)
        for name, kind, one in pairs_of(kinds, value_for)
    ]


def read_by_spyne(kinds, element):
    found = []
    for child in element:
        kind = kinds[name := child.tag.removeprefix(f"{{{NAMESPACE}}}")]
        if issubclass(kind, spyne.ComplexModel):
            value = read_by_spyne(kind._type_info, child)
        else:
            value = SPYNE.from_element(None, kind, child)
        found.append((name, b"".join(value) if issubclass(kind, spyne.ByteArray) else value))
    return found


def write_by_spyne(rng, kinds, fields, parent):
    for name, kind, one in pairs_of(kinds, fields.get):
        if issubclass(kind, spyne.ComplexModel):
            write_by_spyne(
                rng, kind._type_info, one, etree.SubElement(parent, f"{{{NAMESPACE}}}{name}")
            )
            continue
        SPYNE.to_parent(
            None, kind, [one] if isinstance(one, bytes) else one, parent, NAMESPACE, name
        )
        child = parent[-1]
        if isinstance(one, bool) and rng.random() < 0.5:
            child.text = str(int(one))
        if isinstance(one, bool | float | bytes) and rng.random() < 0.3:  # as the schema allows
            child.text = f"\n {child.text}\t"
        elif isinstance(one, str) and "]]>" not in one and "\r" not in one and rng.random() < 0.3:
            child.text = etree.CDATA(one)


@pytest.mark.parametrize("name", MESSAGES)
def test_what_we_write_is_valid_and_spyne_reads_the_same(name):
    rng, kinds = random.Random(name), MESSAGES[name]
    contract = RECEIVER if name in schema.RECEIVER else SERVICE
    for _ in range(ROUNDS):
        fields = fields_of(rng, kinds)
        element = etree.fromstring(contract.request(name, fields))
        contract._protocol.validation_schema.assertValid(element)
        assert read_by_spyne(kinds, element) == flat(kinds, fields)


@pytest.mark.parametrize("name", MESSAGES)
def test_we_read_what_spyne_writes(name):
    rng, kinds = random.Random(name), MESSAGES[name]
    for _ in range(ROUNDS):
        fields, prefix = fields_of(rng, kinds), rng.choice([None, "n"])
        root = etree.Element(
            f"{{{NAMESPACE}}}{name.replace('Response', 'Answer')}", nsmap={prefix: NAMESPACE}
        )
        write_by_spyne(rng, kinds, fields, root)
        _, read = READING.read(
            etree.fromstring(
                etree.tostring(root, encoding="utf-8", pretty_print=rng.random() < 0.5)
            )
        )
        assert flat(kinds, read) == flat(kinds, fields)


def test_any_notification_that_is_received_can_be_published_again_unchanged():
    rng = random.Random(1)
    for _ in range(10 * ROUNDS):
        pieces = rng.choice([TEXT, TEXT + NOT_XML])
        event, key, text, name, value = (text_of(rng, pieces) for _ in range(5))
        data = rng.choice([None, text, rng.randbytes(rng.randrange(4)), {name: [text, 1.5, 2**62]}])
        offset = timezone(timedelta(minutes=rng.randint(-840, 840)))
        time = (
            datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(-1e9, 1e9))
        ).astimezone(offset)
        headers = rng.choice([{}, {name: value}])
        one = Notification(event, data, key=rng.choice([None, key]), time=time, headers=headers)
        written = SERVICE.request(
            "deliverNotification", {"notification": [items.notification_fields(one)]}
        )
        (read,) = SERVICE.read(etree.fromstring(written))[1].notification
        assert items.outgoing(read)[:5] == (event, data, one.key, time, headers or None)


def test_a_links_envelope_is_read_and_written_as_lxml_does_however_it_is_cut():
    rng = random.Random(2)
    for _ in range(5 * ROUNDS):
        data, at = rng.randbytes(rng.choice([0, 1, 2, 100, 5000])), rng.randrange(2**40)
        root = etree.fromstring(link_envelope.envelope("send", data, at=at, end=None))
        ((element,),) = root
        assert (element.tag, element.attrib) == (
            f"{{{link_envelope.NAMESPACE}}}send",
            {"at": str(at)},
        )
        assert base64.b64decode(element.text or "", validate=True) == data
        if rng.random() < 0.5:
            element.text = base64.encodebytes(data).decode()
        body = etree.tostring(root, encoding="utf-8", pretty_print=rng.random() < 0.5)
        parser = link_envelope.EnvelopeParser(lambda _: lambda _: None)
        cuts = sorted(rng.choices(range(len(body)), k=rng.randrange(6)))
        for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True):
            parser.feed(body[start:end])
        assert (parser.finish(), parser.name, parser.attributes) == (data, "send", {"at": str(at)})

"""A set of operations in spyne's hands: their WSDL, and the reading and writing of messages."""

import base64
import copy
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from lxml import etree

from nexusnotify.limits import quoted
from nexusnotify_transports.soap import schema
from nexusnotify_transports.soap.compat import Soap11, Wsdl11, spyne
from nexusnotify_transports.soap.faults import NAMESPACE, Fault
from nexusnotify_transports.soap.references import spell_out

MAX_BATCH = 1000

_WSDL = "{http://schemas.xmlsoap.org/wsdl/}"
_BINDING_11 = "http://schemas.xmlsoap.org/wsdl/soap/"
_BINDING_12 = "http://schemas.xmlsoap.org/wsdl/soap12/"
_JAX_WS = "http://java.sun.com/xml/ns/jaxws"
_OURS = f"{{{NAMESPACE}}}"


class Contract:
    def __init__(self, name: str, operations: schema.Operations) -> None:
        methods = {one: _method(one, *fields) for one, fields in operations.items()}
        service = type(spyne.Service)(f"{name}Service", (spyne.Service,), methods)
        # Only what is inside the Body goes through this, and that is alike in both versions.
        self._protocol = Soap11(validator="lxml", parse_xsi_type=False)
        application = spyne.Application(
            [service], NAMESPACE, name, in_protocol=self._protocol, out_protocol=Soap11()
        )
        application.transport = "http://schemas.xmlsoap.org/soap/http"
        _mend(self._protocol)
        self._methods = service.public_methods
        document = Wsdl11(application.interface)
        document.build_interface_document("")
        self._wsdl = _finished(document.get_interface_document(), name)

    def wsdl(self, address: str) -> bytes:
        root = copy.deepcopy(self._wsdl)
        for element in root.iterfind(f"{_WSDL}service/{_WSDL}port/*"):
            element.set("location", address)
        return bytes(etree.tostring(root, encoding="utf-8", xml_declaration=True))

    def read(self, element: Any) -> tuple[str, Any]:
        """The name of the operation, and an object with an attribute for each of its fields."""
        name = element.tag.removeprefix(_OURS)
        if name not in self._methods or name == element.tag:
            raise Fault(
                "UnknownOperation",
                f"there is no operation {quoted(element.tag)}; those of namespace {NAMESPACE} "
                f"are {', '.join(self._methods)}",
            )
        if len(element) > MAX_BATCH:
            count = len(element.findall(f"{_OURS}notification"))
            if count > MAX_BATCH:
                raise Fault(
                    "InvalidData",
                    f"the batch has {count:,} notifications; the limit is {MAX_BATCH:,} (split it)",
                )
        spell_out(element)
        validator = self._protocol.validation_schema
        if not validator.validate(element):
            cause = validator.error_log[0].message.replace(_OURS, "")
            raise Fault("InvalidRequest", f"the request does not follow the WSDL: {cause}")
        kind = self._methods[name].in_message
        try:
            asked = self._protocol.from_element(None, kind, element)
        except (spyne.Fault, ValueError, OverflowError) as error:
            cause = getattr(error, "faultstring", error)
            raise Fault("InvalidRequest", f"a value cannot be read: {cause}") from None
        # In XML Schema a default fills an empty element, but spyne gives it to an absent one too.
        for field in set(kind._type_info) - {one.tag.removeprefix(_OURS) for one in element}:
            setattr(asked, field, None)
        return name, asked

    def request(self, name: str, fields: Mapping[str, Any]) -> bytes:
        return _message(self._methods[name].in_message, fields)

    def response(self, name: str, fields: Mapping[str, Any]) -> bytes:
        return _message(self._methods[name].out_message, fields)


def action(operation: str) -> str:
    """SOAP 1.2 requires an absolute URI."""
    return f"{NAMESPACE}:{operation}"


def _message(kind: Any, fields: Mapping[str, Any]) -> bytes:
    """Written from spyne's description, since its own writer would hold up the node for long."""
    name = kind.get_type_name()
    return f'<{name} xmlns="{NAMESPACE}">{_content(kind, fields)}</{name}>'.encode()


def _content(kind: Any, value: Any) -> str:
    """A mapping is a record. In it, a list repeats its element and None leaves it out."""
    if isinstance(value, str):
        text = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return text.replace("\r", "&#13;")
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, int | float):
        return str(value).lower()
    parts = []
    for name, member in kind._type_info.items():
        if (given := value.get(name)) is not None:
            for one in given if isinstance(given, list) else [given]:
                parts.append(f"<{name}>{_content(member, one)}</{name}>")
    return "".join(parts)


def _method(name: str, takes: schema.Fields, gives: schema.Fields) -> Any:
    def signature() -> None:
        pass  # spyne describes functions, but cannot await one, so we do the calling

    signature.__name__ = name
    returns = {"_returns": tuple(gives.values()), "_out_variable_names": tuple(gives)}
    return spyne.srpc(*takes.values(), _args=list(takes), **(returns if gives else {}))(signature)


def _mend(protocol: Any) -> None:
    """spyne misreads the offset -03:30 and " true ", and decodes base64 a character at a time."""
    readers: dict[Any, Callable[[str], Any]] = {
        spyne.Unicode: str,
        spyne.Integer: int,
        spyne.Boolean: lambda text: text.strip() in ("true", "1"),
        spyne.DateTime: _read_time,
        spyne.ByteArray: _read_base64,
    }
    for kind, read in readers.items():
        protocol.deserialization_handlers[kind] = partial(_read_value, read)


def _read_value(read: Callable[[str], Any], _context: Any, kind: Any, element: Any) -> Any:
    if not element.text and kind.Attributes.default is not None:
        return kind.Attributes.default
    return read(element.text or "")


def _read_time(text: str) -> datetime:
    """XML Schema also has 24:00:00, for the end of a day."""
    time = datetime.fromisoformat(text.strip().replace("T24:", "T00:"))
    return time + timedelta(days=1) if "T24:" in text else time


def _read_base64(text: str) -> bytes:
    """The schema's validator passes over foreign characters, and so would a lax decoder."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not base64 (use the alphabet with + and /)") from None


def _finished(document: bytes, name: str) -> Any:
    root = etree.fromstring(document)
    for operation in root.iter(f"{{{_BINDING_11}}}operation"):
        operation.set("soapAction", action(operation.getparent().get("name")))
    _add_soap_12(root, name)
    root.append(root.find(f"{_WSDL}service"))  # WSDL 1.1's grammar has it after the bindings
    # Java then takes and gives one object for each message, so a new element changes no signature.
    java = etree.SubElement(root, f"{{{_JAX_WS}}}bindings", nsmap={"jaxws": _JAX_WS})
    etree.SubElement(java, f"{{{_JAX_WS}}}enableWrapperStyle").text = "false"
    etree.indent(root)
    return root


def _add_soap_12(root: Any, name: str) -> None:
    """spyne describes one version of SOAP. Give its binding and its port a twin for the other."""
    for path in (f"{_WSDL}binding", f"{_WSDL}service/{_WSDL}port"):
        (original,) = root.findall(path)
        twin = copy.deepcopy(original)
        original.addnext(twin)
        for element in twin.iter(f"{{{_BINDING_11}}}*"):
            element.tag = element.tag.replace(_BINDING_11, _BINDING_12)
        for element, label in ((original, f"{name}Soap11"), (twin, f"{name}Soap12")):
            element.set("name", label)
            if element.get("binding"):
                element.set("binding", f"tns:{label}")


SERVICE = Contract("NexusNotify", schema.SERVICE)
RECEIVER = Contract("NexusNotifyReceiver", schema.RECEIVER)

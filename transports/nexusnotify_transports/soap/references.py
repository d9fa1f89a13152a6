"""Spells out the references with which PHP writes an array or object that it has sent already.

They are of SOAP encoding, but PHP uses them in literal messages too, as for a batch's shared units.
"""

import copy
from typing import Any

from lxml import etree

from nexusnotify.limits import MIB, size_text
from nexusnotify_transports.soap.faults import Fault

MAX_REPEATED_BYTES = 2 * MIB
_ENCODING_12 = "{http://www.w3.org/2003/05/soap-encoding}"
_WITH_ATTRIBUTES = etree.XPath("descendant::*[@*]")


def spell_out(operation: Any) -> None:
    """Only a reference to an earlier element is followed. The schema refuses any other."""
    targets: dict[str, Any] = {}
    repeated_bytes = 0
    for element in _WITH_ATTRIBUTES(operation):
        for defines, refers in (("id", "href"), (f"{_ENCODING_12}id", f"{_ENCODING_12}ref")):
            if name := element.attrib.pop(defines, None):
                targets[name] = element
            elif (target := targets.get(element.get(refers, "").removeprefix("#"))) is not None:
                repeated_bytes += len(etree.tostring(target))
                if repeated_bytes > MAX_REPEATED_BYTES:
                    raise Fault(
                        "TooLarge",
                        f"references repeat more than the limit of {size_text(MAX_REPEATED_BYTES)} "
                        "(split the batch)",
                    )
                element.extend(list(copy.deepcopy(target)))
                del element.attrib[refers]

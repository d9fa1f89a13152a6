"""The OpenAPI document. It is written as JSON, beside this module."""

import json
from importlib.resources import files
from typing import Any

from nexusnotify.version import VERSION


def document(base_url: str) -> dict[str, Any]:
    described: dict[str, Any] = json.loads(files(__package__).joinpath("openapi.json").read_bytes())
    described["info"]["version"] = VERSION
    return described | {"servers": [{"url": base_url}]}

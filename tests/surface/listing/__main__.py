"""Add what the user docs show to tests/surface/promised/. It never removes a line.

With --json, print all of today's surface instead.
"""

import json
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from tests.surface.listing import manual, promises


def today() -> dict[str, list[str]]:
    for name in [name for name in os.environ if name.startswith("NEXUSNOTIFY_")]:
        del os.environ[name]
    os.environ["NEXUSNOTIFY_DISCOVERY"] = "false"
    _import_spark_without_pyspark()
    from tests.surface.listing import commands, live, python, spark

    parts = {
        "python": python.lines(),
        "commands": commands.command_lines(),
        "settings": commands.setting_lines(),
        "plugins": commands.plugin_lines(),
        "spark": spark.lines(),
    }
    return {name: list(lines) for name, lines in parts.items()} | live.listings()


def _import_spark_without_pyspark() -> None:
    """The package only checks that the two are there."""
    names = "pyspark", "pyarrow"
    sys.modules.update({name: module_from_spec(ModuleSpec(name, None)) for name in names})
    import nexusnotify.spark  # noqa: F401

    for name in names:
        del sys.modules[name]


if __name__ == "__main__":
    if sys.argv[1:] == ["--json"]:
        print(json.dumps(today()))
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        for part, lines in today().items():
            for line in promises.add(promises.FOLDER / f"{part}.txt", manual.shown(part, lines)):
                print(f"{part}: + {line}")

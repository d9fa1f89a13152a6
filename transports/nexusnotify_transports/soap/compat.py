"""Imports spyne, whose last release predates Python 3.12. Take its names from here."""

import sys
import warnings
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_SIX = "spyne.util.six"


class _MovesFinder(MetaPathFinder, Loader):
    """Finds `six.moves` for spyne's copy of six, whose own finder has no `find_spec`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(f"{_SIX}.") and name in sys.modules[_SIX]._importer.known_modules:
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever `sys.modules` holds afterwards, and six fills that in.
        del sys.modules[module.__name__]
        sys.modules[_SIX]._importer.load_module(module.__name__)


sys.meta_path.insert(0, _MovesFinder())
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # of `cgi` and old escapes: nothing that our users can mend
    import spyne
    from spyne.interface.wsdl import Wsdl11
    from spyne.protocol.soap import Soap11
# Left in place, it would make Python 3.11 warn whenever any import fails.
sys.meta_path[:] = [one for one in sys.meta_path if one is not sys.modules[_SIX]._importer]

__all__ = ["Soap11", "Wsdl11", "spyne"]

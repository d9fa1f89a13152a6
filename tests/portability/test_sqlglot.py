import pytest

from nexusnotify import NexusNotifyError
from nexusnotify.where import parser as where_parser


def test_the_compiled_sqlglot_is_named_with_the_remedy(monkeypatch) -> None:
    def refuse() -> None:
        raise TypeError("interpreted classes cannot inherit from compiled")

    monkeypatch.setattr(where_parser, "_Parser", refuse)
    with pytest.raises(NexusNotifyError, match="pip uninstall sqlglotc"):
        where_parser.parse("never_parsed_before > 1")

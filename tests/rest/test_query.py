"""A query is read as the standard library reads one."""

import random
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from nexusnotify import InvalidArgument
from nexusnotify_transports.gateway.rest_input import Query

PIECES = ["a", "b", "=", "=", "&", "&", "+", ";", "%", "%61", "%26", "%3D", "%2B", "%C3%A9", "%C3"]


def test_random_queries() -> None:
    rng = random.Random(1)
    for _ in range(3000):
        raw = "".join(rng.choices(PIECES, k=rng.randrange(9)))
        request = SimpleNamespace(rel_url=SimpleNamespace(raw_query_string=raw))
        names = dict(parse_qsl(raw, keep_blank_values=True))
        try:
            pairs = parse_qsl(raw, keep_blank_values=True, errors="strict")
        except UnicodeError:
            with pytest.raises(InvalidArgument, match="UTF-8"):
                Query(request, *names)
            continue
        query = Query(request, *names)
        assert bool(query) == bool(pairs)
        for name in names:
            assert query.all(name) == [value for given, value in pairs if given == name]

import random

from nexusnotify.multimap import MultiMap


def test_it_agrees_with_dicts_in_content_and_order() -> None:
    rng, found, expected = random.Random(1), MultiMap(), {}
    for _ in range(5000):
        key, item = rng.randrange(3), rng.randrange(7)
        if rng.random() < 0.4:
            found.add(key, item)
            expected.setdefault(key, {})[item] = None
        else:
            found.discard(key, item)
            expected.get(key, {}).pop(item, None)
        assert {k: list(v) for k, v in found.items()} == {
            k: list(v) for k, v in expected.items() if v
        }

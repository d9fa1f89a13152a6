"""The table by name and node, as a name goes between one entry and several."""

import random

from nexusnotify_overlay.roster import Roster


def test_it_behaves_as_a_dict_of_dicts() -> None:
    rng = random.Random(0)
    roster: Roster[tuple[bytes, int]] = Roster(lambda entry: entry[0])
    model: dict[str, dict[bytes, tuple[bytes, int]]] = {"a": {}, "b": {}}
    for step in range(1000):
        name, node = rng.choice("ab"), rng.choice([b"1", b"2", b"3"])
        assert roster.get(name, node) == model[name].get(node)
        if rng.random() < 0.05:
            roster.forget(name)
            model[name].clear()
        elif rng.random() < 0.5:
            roster.put(name, (node, step))
            model[name][node] = node, step
        elif model[name].pop(node, None):
            roster.remove(name, node)
        assert roster.under(name) == list(model[name].values())
        assert set(roster) == {one for one in model if model[one]}

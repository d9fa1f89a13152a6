import random

from nexusnotify.geo.shapes import is_plainly_valid, raw_polygon


def test_a_polygon_that_is_not_put_to_geos_is_one_that_it_accepts() -> None:
    rng, verdicts = random.Random(3), set()
    for _ in range(5000):
        step, origin = rng.choice((1.0, 0.1, 1e-7)), rng.choice((0.0, 97.7))
        corners = [
            [origin + step * rng.randrange(4), origin / 3 + step * rng.randrange(4)]
            for _ in range(rng.choice((3, 4, 5)))
        ]
        rings = [[*corners, corners[0]]]
        verdicts.add((is_plainly_valid(rings), raw_polygon(rings).is_valid))
    assert verdicts == {(True, True), (False, True), (False, False)}

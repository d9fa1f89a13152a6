"""A small detector of a user's own, and positions for it."""

from datetime import UTC, datetime, timedelta

from nexusnotify.spatial import Detection, Detector

T0 = datetime(2016, 2, 7, tzinfo=UTC)
IN, OUT = (1, 1), (-1, 1)


class East(Detector):
    """Who is east of Greenwich. One that is unheard of for `timeout` seconds is `gone`."""

    def __init__(self, timeout=60) -> None:
        self.timeout = timeout
        self.inside = {}

    def update(self, position):
        was_inside = self.inside.pop(position.key, None) is not None
        if position.x > 0:
            self.inside[position.key] = position.time.timestamp()
        if was_inside != (position.x > 0):
            kind = "leave" if was_inside else "enter"
            yield Detection(kind, position.key, position.time, {}, (position.x, position.y))

    def advance(self, time):
        for key, seen in list(self.inside.items()):
            if time.timestamp() - seen > self.timeout:
                del self.inside[key]
                yield Detection("gone", key, datetime.fromtimestamp(seen + self.timeout, UTC))

    def finish(self):
        inside, self.inside = self.inside, {}
        return [Detection("ended", key, T0) for key in inside]

    def save(self):
        return self.inside

    def load(self, data) -> None:
        self.inside = data


class Echo(Detector):
    def update(self, position):
        return [Detection("at", position.key, position.time, {"x": position.x})]


async def report(source, key, second, place=IN) -> None:
    await source.publish("bus", key=key, time=T0 + timedelta(seconds=second), location=place)


def told(notifications) -> list[str]:
    return [f"{one.data['kind']} {one.key}" for one in notifications]


def seconds(notifications) -> list[float]:
    return [(one.time - T0).total_seconds() for one in notifications]

"""Hashes that users have stored. These values never change."""

from nexusnotify import event_id
from nexusnotify.security.credentials import Credentials
from nexusnotify.selectors.patterns import in_shard
from nexusnotify.spatial import Circle
from tests.observing.watching import East
from tests.query.readings import WINDOWS, sql_for
from tests.support import virtual
from tests.surface import stored

EVERY_OPERATOR = (
    "SELECT key, -a.b + 2 * c / 4 - d % 3 AS sum, 'x' AS text FROM \"lab/*\" WHERE a.b > 1.5 "
    "AND NOT (e IN ('x', 'y') OR f BETWEEN 1 AND 2 OR g LIKE 'a%' OR h IS NULL) AND c + d < 9"
)


def test_event_id() -> None:
    assert event_id("door") == "door/374d7b507a6d01e8dadaffaacd5f8d5a"
    every_type = event_id("door", data=stored.NOTIFICATION.data, at=(1.0, 2.5), name="Zu\u0308rich")
    assert every_type == "door/1ce3cd550e8d13c148580d0252ad5ab0"


def test_shards() -> None:
    def share(event: str, key: str | None) -> list[int]:
        return [index for index in range(1000) if in_shard((index, 1000), event, key)]

    assert [share("bus/7", None), share("bus/7", "Zürich"), share("bus/7", "")] == [
        [77],
        [798],
        [0],
    ]


def test_the_authority_of_a_secret() -> None:
    """HTTPS callers keep its certificate. Its id is a hash of its public key."""
    assert Credentials.of_secret(stored.SECRET).anchors[0].id == "7f6bc81757e2a3ae"


@virtual
async def test_the_event_ids_of_observations(cluster) -> None:
    receiver = cluster.receiver(await cluster.node())
    made = [await receiver.observe("floor", make()) for make in stored.DETECTORS.values()]
    made.append(await receiver.observe(["tram", "bus/*"], East(), where="speed > 3"))
    assert [one.event for one in made] == [
        "zones/b1fa94a112ca59966fba6851560966db",
        "occupancy/87c9f9007047dba24f0f4f54b0cd74de",
        "crossing/f804da1be5533a50ab858d1f06d633f1",
        "speed/fd060bd2dfd5b3b4cc4054c716c7a878",
        "heading/8dd006402130ae8370d0ea38e244e32a",
        "updates/aa79cc46bcd45fb2890af264d301bf00",
        "proximity/25a72147c4111b3ed97352757b92e135",
        "meeting/5eda978729f5fc910106a976405fd40e",
        "direction/b4d46c1d9b00b65c979fa51aee8c6b6e",
        "moving-zones/fe43403a9884aa9a902a3fcbbae10fad",
        "any-of/ea03310e7bc1192dadfab8629f315092",
        "all-of/603a4f54ac87cae1ac31d5102eb5fca0",
        "sequence/25c4f184aa8be0fabc5b8de15b3db129",
        "East/f060c4b69dcb8ac96aa61a7d03e0f8fd",
    ]


@virtual
async def test_an_observations_units_are_part_of_its_event_id(cluster) -> None:
    receiver, where = cluster.receiver(await cluster.node()), "speed > 30"
    for units in {"speed": "km/h"}, {"speed": "mph"}:
        made = await receiver.observe("bus", East(), where=where, units=units)
        described = {"detector": {"kind": "East"}, "patterns": ["bus"], "where": where}
        assert made.event == event_id("East", **described, units=units)


@virtual
async def test_the_event_ids_of_queries(cluster) -> None:
    """A query's checkpoint is refused under any other id."""
    receiver = cluster.receiver(await cluster.node())
    made = [await receiver.query(sql_for(kind, having="HAVING count(*) > 1")) for kind in WINDOWS]
    made += [
        await receiver.query(EVERY_OPERATOR),
        await receiver.query(sql_for("tumble"), processing_time=True, shard=(1, 3)),
        await receiver.query(sql_for("tumble"), area=Circle((0, 51), 500), units={"v": "degC"}),
        await receiver.query(
            sql_for("tumble"), area=stored.DEPLOYED_AREA, relation="within", crs="floor"
        ),
    ]
    assert [one.event for one in made] == [
        "query/f6c31872a1202cfec20fe6b927bfe732",
        "query/ebc291470c1dff83c3f1340792f458ae",
        "query/0d33c67a35efac1acb94860ab00a9f80",
        "query/3387f5a64207a1d18b2bcb0054265a6b",
        "query/5d9050665c92f3257afd09e5762f40ec",
        "query/2efbe1d608efcb1a5723c29aed111708",
        "query/bc014f6a6c5dbeeaeebc5cdeaba2396e",
        "query/af4fffcb05936ba193c9e96d0edb2b1c",
    ]

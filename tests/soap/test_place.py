import asyncio
import json

import pytest
import zeep

from tests.soap.calls import Faulted, envelope, soap_url, texts
from tests.soap.test_callbacks import serving
from tests.soap.test_interop import has_php, output_of
from tests.support import PATIENCE_S, until

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [2, 0], [2, 2], [0, 2], [0, 0]]]}
PHP = """<?php
$client = new SoapClient($argv[1], ['features' => SOAP_SINGLE_ELEMENT_ARRAYS, 'cache_wsdl' => 0,
    'soap_version' => (int) $argv[2]]);
$made = $client->subscribe([
    'pattern' => ['a'], 'near' => ['x' => 9.1, 'y' => 48.7, 'radius' => 100],
    'where' => 't > 200', 'unit' => [['field' => 't', 'name' => 'degF']],
]);
$at = fn($x, $t) => [
    'event' => 'a', 'json' => "{\\"t\\": $t}", 'point' => ['x' => $x, 'y' => 48.7],
    'unit' => [['field' => 't', 'name' => 'degC']],
];
$client->deliverNotification(['notification' => [$at(9.2, 100), $at(9.1, 20), $at(9.1, 100)]]);
$page = $client->getNotifications(['subscriptionId' => $made->subscriptionId, 'cursor' => $made->cursor]);
foreach ($page->notification as $one) {
    echo $one->seq, ' ', $one->point->x, ' ', round(json_decode($one->json)->t), "\\n";
}
"""  # noqa: E501


async def test_zeep_publishes_and_filters_places(node) -> None:
    def converse() -> list:
        with zeep.Client(f"{soap_url(node)}?wsdl") as client:
            client.transport.session.trust_env = False
            service = client.service
            made = service.subscribe(["a"], area=json.dumps(SQUARE), crs="floor")
            places = [
                {"point": {"x": 1, "y": 1}},
                {"point": {"x": 1, "y": 1e-7, "z": 3}, "crs": "floor"},
                {"geometry": json.dumps(SQUARE), "crs": "floor"},
            ]
            service.deliverNotification([{"event": "a", **one} for one in places], flush=True)
            return service.getNotifications(made.subscriptionId, made.cursor).notification

    point, square = await asyncio.wait_for(asyncio.to_thread(converse), PATIENCE_S)
    assert (point.point.x, point.point.y, point.point.z, point.crs) == (1, 1e-7, 3, "floor")
    assert (square.point, json.loads(square.geometry)) == (None, SQUARE)


@pytest.mark.skipif(not has_php(), reason="PHP's SOAP is missing")
@pytest.mark.parametrize("version", [1, 2])
async def test_php_filters_by_distance_and_in_its_own_units(node, tmp_path, version) -> None:
    (tmp_path / "place.php").write_text(PHP)
    assert (
        await output_of(f"php place.php WSDL {version}", f"{soap_url(node)}?wsdl", tmp_path)
        == "3 9.1 212\n"
    )


async def test_a_filter_holds_for_callbacks_and_for_an_earlier_cursor(cluster, node, call) -> None:
    async with serving() as hook:
        filter = {"area": json.dumps(SQUARE), "relation": "within", "where": "key = 'k'"}
        await call("subscribe", pattern="a", callbackUrl=hook.url, **filter)
        polled = await call("subscribe", pattern="a", **filter)
        source, cursor = cluster.source(node), polled["cursor"]
        for text in ("one", "two"):
            for x, key in ((3, "k"), (1, "other"), (1, "k")):
                await source.publish("a", text, key=key, location=(x, 1))
            page = await call.poll(polled, cursor)
            assert texts(page) == [text]
            cursor = page["cursor"]
        assert texts(await call.poll(polled))[0] == "one"
        await until(lambda: [text for one in hook.calls for text in texts(one)] == ["one", "two"])
        assert hook.calls[0]["notification"][0]["point"] == {"x": "1.0", "y": "1.0"}


async def test_every_subscriber_gets_locations(cluster, node, call) -> None:
    source, subscribed = cluster.source(node), await call("subscribe", pattern="a")
    await source.advertise("a", crs="floor")
    await source.publish("a", location=(1, 2))
    (got,) = (await call.poll(subscribed))["notification"]
    assert (got["point"], got["crs"]) == ({"x": "1.0", "y": "2.0"}, "floor")


async def test_an_outline_is_a_fence_under_any_spelling_of_its_frame(cluster, node, call) -> None:
    outline = {"type": "LineString", "coordinates": SQUARE["coordinates"][0]}
    subscribed = await call("subscribe", pattern="a", area=json.dumps(outline), crs="epsg:27700")
    source = cluster.source(node)
    await source.advertise("a", crs="urn:ogc:def:crs:EPSG::27700")
    await source.publish("a", location=(1, 1))
    (got,) = (await call.poll(subscribed))["notification"]
    assert got["crs"] == "EPSG:27700"


async def test_references_cannot_loop_or_multiply(call) -> None:
    large = f'<notification id="a"><event>a</event><text>{"x" * 10_000}</text></notification>'
    for content, fault in (
        (large + '<notification href="#a"/>' * 900, "TooLarge: references repeat"),
        ('<notification id="a"><event>a</event><unit href="#a"/></notification>', "InvalidRequest"),
        ('<notification href="#nowhere"/>', "InvalidRequest"),
    ):
        with pytest.raises(Faulted, match=fault):
            await call.send(envelope("deliverNotification", content).encode())


async def test_faults_name_the_cause(call) -> None:
    here, unit = {"x": 1, "y": 1}, {"field": "t", "name": "wombat"}
    for fields, fault in (
        ({"point": {"x": 30, "y": -97}}, "InvalidGeometry: .*axes swapped"),
        ({"point": {"x": "NaN", "y": 0}}, "NaN|nan"),
        ({"point": here, "geometry": "{}"}, "InvalidGeometry: .*both point and geometry"),
        ({"geometry": "{"}, "InvalidGeometry: location is not valid JSON"),
        ({"unit": unit}, "InvalidUnits: .*wombat"),
    ):
        with pytest.raises(Faulted, match=fault):
            await call("deliverNotification", notification={"event": "a", **fields})
    for fields, fault in (
        ({"near": here | {"radius": -1}}, "InvalidGeometry: near.radius"),
        ({"area": "{}", "near": here | {"radius": 1}}, "InvalidArgument: area and near"),
        ({"where": "speed >"}, "InvalidCondition"),
    ):
        with pytest.raises(Faulted, match=fault):
            await call("subscribe", pattern="a", **fields)

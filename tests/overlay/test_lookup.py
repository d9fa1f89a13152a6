from nexusnotify_overlay.lookup import Lookup
from nexusnotify_overlay.ports import Contact


def node(number: int) -> Contact:
    return Contact(number.to_bytes(20), (f"fake://{number}",))


async def test_a_dead_node_that_is_named_again_stays_out_of_the_result() -> None:
    me, dead, no_urls = node(5), node(1), Contact(node(2).id, ())
    knows = {node(9): [dead, node(8)], node(8): [node(7)], node(7): [dead, me, no_urls]}
    asked = []

    async def ask(peer: Contact, target: bytes) -> list[Contact] | None:
        asked.append(peer)
        return knows.get(peer)

    lookup = Lookup(me, key=0, width=3, ask=ask)
    assert await lookup.run([node(9)]) == [node(7), node(8), node(9)]
    assert asked == [node(9), dead, node(8), node(7)]
    assert lookup.radius == 8  # the dead node took up one of the three places

"""Real commands with no secret and no address keep to one user of one host."""

from copy import copy

import pytest

from tests.discovery.commands import (
    greeting_crosses,
    kill,
    node,
    one_cluster,
    output,
    reached,
    start,
)
from tests.discovery.lab import Host, isolated, lan
from tests.discovery.packets import capture
from tests.support import until


def as_user(host: Host, uid: int, *variables: str) -> Host:
    """With no variables but these, as under cron."""
    user = copy(host)
    user.prefix = [*host.prefix, "unshare", f"--map-user={uid}", "env", "-i", *variables]
    return user


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--no-multicast"], marks=pytest.mark.network)], ids=["ring", "mdns"]
)
@isolated
async def test_each_user_of_a_machine_has_a_cluster_of_their_own(flags):
    host = Host("shared")
    early, late = as_user(host, 1001), as_user(host, 1002, "HOME=/nonexistent", "USER=late")
    first = await node(early, *flags)
    assert first.urls[0] == "tcp://127.0.0.1:8100"
    assert await (await start(late, "status")).wait() == 1
    own = [await node(late, *flags), await node(as_user(host, 1002), *flags)]
    await one_cluster(own)
    await greeting_crosses(as_user(host, 1002), late)
    status = await first.status()
    assert (status["peers"], status["sources"], status["subscriptions"]) == ([], [], 0)
    assert status["id"] in await output(
        await start(late, "status", "--json", "--node", first.urls[0])
    )


@isolated
async def test_open_nodes_on_a_network_meet_only_when_they_are_told_to():
    here, there, bystander = lan(3)
    packets = await capture(bystander)
    flags = "--insecure", "--listen=tcp://0.0.0.0:8100"
    mine, theirs = await node(here, *flags), await node(there, *flags)
    assert await reached(bystander) is None
    assert (await mine.peers(), await theirs.peers()) == (set(), set())
    assert not [one for one in packets if one.port in (8101, 5353)]
    await kill(mine.process)
    mine = await node(
        here, "--insecure", "--listen=tcp://10.77.0.1:0", "--join=tcp://10.77.0.2:8100"
    )
    assert (await until(lambda: reached(here)))["urls"] == mine.urls
    await greeting_crosses(here, there)

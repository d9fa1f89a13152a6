"""Makes a test of a script. Every such test ends with healing, convergence and the checker."""

import asyncio
import functools
import inspect

from nexusnotify_tools.sim.run import simulate


def simulated(script):
    """The script takes the world and its faults, then any parameters and fixtures."""

    @functools.wraps(script)
    def test(**arguments):
        outcome = simulate(functools.partial(script, **arguments))
        assert outcome.ok, str(outcome)

    del test.__wrapped__
    test.__signature__ = inspect.Signature(list(inspect.signature(script).parameters.values())[2:])
    return test


async def caught_up(world, tap, *writers, within_s=30):
    """Stop the writers, and wait until the subscription has every one of their notifications."""
    for writer in writers:
        writer.rest()
    await world.until(
        lambda: (
            all(writer.idle for writer in writers)
            and tap.count == sum(len(writer.sent) for writer in writers)
        ),
        f"{tap.name} to get everything",
        within_s,
    )
    assert tap.count
    assert tap.gaps == []


async def flowing(world, source_at, receiver_at, count=1, every_s=0.05, **options):
    """A source that publishes steadily to a subscription, for a second so far."""
    tap = await world.subscribe(receiver_at, "lab/*")
    writer = world.writer(source_at, "lab/door", **options)
    writer.stream(count, every_s)
    await asyncio.sleep(1)
    assert tap.count
    return writer, tap

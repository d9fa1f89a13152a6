"""Reads a subscription with a cursor for each item, without working each one out afresh."""

from nexusnotify.client.consumer import Consumer
from nexusnotify.log.cursor import renumbered
from nexusnotify.model import Gap, Notification


async def next_run(
    consumer: Consumer, count: int, deadline: float
) -> list[tuple[Notification | Gap, str]]:
    """A gap, or up to `count` notifications that came together. At the deadline, none.

    Each has the cursor that covers it and nothing after it.
    """
    run = await consumer.fetch(1, deadline)
    if isinstance(run, Gap):
        return [(run, consumer.cursor())]
    if not run:
        return []
    first, ready = run[0]._context, consumer.ready
    while ready and len(run) < count:
        context = ready[-1]._context
        if context is not first and (context.source, context.origin) != (
            first.source,
            first.origin,
        ):
            break
        run.append(ready.pop())
    # Until the last has been dealt with, the cursors differ only in their source's number.
    seqs = [one.seq - 1 for one in run[1:]]
    texts = renumbered(consumer.cursor(run[-1:]), bytes.fromhex(first.source), seqs) if seqs else []
    return list(zip(run, [*texts, consumer.cursor()], strict=True))

"""Runs `nexusnotify node` with shaped links: `python -m ...shaped RULES node FLAG...`.

Each line of input is a number and new rules. The number is printed once they are in force.
"""

import sys
from contextlib import suppress

import msgspec

from nexusnotify.environment import Environment
from nexusnotify_tools.chaos.shaping import Rules, Shaper
from nexusnotify_tools.cli import main
from nexusnotify_tools.processes import follow_parent
from nexusnotify_tools.running import write_stdout


def launch(first_rules: str, *command: str) -> None:
    # As an argument, so that a node that restarts inside a partition never reaches across it.
    shaper = Shaper(msgspec.json.decode(first_rules, type=Rules))

    def enforce(number: int, rules: Rules) -> None:
        shaper.change(rules)
        write_stdout(b"%d\n" % number)

    def obey(order: bytes) -> None:
        assert shaper.loop, "orders come only after `ready`"
        with suppress(RuntimeError):  # the node is ending, and its loop has closed
            shaper.loop.call_soon_threadsafe(
                enforce, *msgspec.json.decode(order, type=tuple[int, Rules])
            )

    follow_parent(obey)
    with Environment(transport_for=shaper.transport_for).active():
        main(command, prog_name="nexusnotify")


if __name__ == "__main__":
    launch(*sys.argv[1:])

"""The verbs. Scenarios, the command and Python all spell a fault as one line of text."""

import re
from dataclasses import dataclass

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import parse_size, quoted
from nexusnotify_tools.chaos.words import one_of, seconds, words_of

# For each verb: an example, and what it does.
VERBS = {
    "partition": ("n1 n2 / n3", "Cut the sides from each other, or one side from all other nodes."),
    "one-way": ("n1 to n2", "Cut one direction only."),
    "delay": ("200ms n1 / n2", "Add latency, to every link between nodes if no side is given."),
    "throttle": ("100kB/s n1 to n2", "Limit each link's bytes a second. Sides are as for delay."),
    "heal": ("", "End every partition, cut, delay and throttle."),
    "kill": ("n1", "End nodes with SIGKILL."),
    "stop": ("n1", "End nodes with SIGTERM, so that they hand over first."),
    "restart": ("n1", "Start nodes again on the same URLs, killing any that still run."),
    "freeze": ("n1", "Suspend processes with SIGSTOP."),
    "thaw": ("n1", "Let frozen processes go on."),
}
LINK_VERBS = ("partition", "one-way", "delay", "throttle")

Side = tuple[str, ...]


@dataclass(frozen=True)
class Fault:
    text: str
    verb: str
    sides: tuple[Side, ...] = ()
    one_way: bool = False
    amount: float = 0.0
    """Seconds for a delay, and bytes a second for a throttle."""

    @property
    def names(self) -> Side:
        return tuple(name for side in self.sides for name in side)


def parse_fault(text: str) -> Fault:
    """Check the spelling. Whether the names exist is for a `Situation` to say."""
    words = words_of(text)
    verb, *rest = words or [""]
    one_of(verb, VERBS, "a verb")
    try:
        amount = _amount(verb, rest.pop(0) if rest else "") if verb in ("delay", "throttle") else 0
        sides, one_way = _sides(" ".join(rest))
        _check_sides(verb, sides, one_way)
    except InvalidArgument as error:
        example = f"{verb} {VERBS[verb][0]}".strip()
        raise InvalidArgument(f"{error} (for example: {example})") from None
    if verb == "throttle":  # in lower case it would look like bits
        words[1] = words[1].upper().replace("I", "i").replace("KB", "kB").replace("/S", "/s")
    return Fault(" ".join(words), verb, sides, one_way or verb == "one-way", amount)


def _amount(verb: str, word: str) -> float:
    if verb == "delay":
        return seconds(word)
    if not word.endswith("/s") or (bytes_per_s := parse_size(word.removesuffix("/s"))) < 1:
        raise InvalidArgument(f"{quoted(word)} is not a rate of at least 1B/s")
    return bytes_per_s


def _sides(text: str) -> tuple[tuple[Side, ...], bool]:
    parts = re.split(r"([/|]|\bto\b)", text.replace(",", " ")) if text else []
    sides, separators = tuple(tuple(part.split()) for part in parts[::2]), parts[1::2]
    if not all(sides):
        raise InvalidArgument("a side has no names")
    if "to" in separators and len(sides) > 2:
        raise InvalidArgument("`to` stands between exactly two sides")
    return sides, "to" in separators


def _check_sides(verb: str, sides: tuple[Side, ...], one_way: bool) -> None:
    if verb == "heal" and sides:
        raise InvalidArgument("heal takes no names, since it mends every link")
    if verb not in ("heal", "delay", "throttle") and not sides:
        raise InvalidArgument(f"{verb} needs a name")
    if verb not in LINK_VERBS and len(sides) > 1:
        raise InvalidArgument(f"{verb} takes only names")
    if verb == "partition" and one_way:
        raise InvalidArgument("a partition cuts both ways, so use / or else one-way")
    if verb == "one-way" and len(sides) > 1 and not one_way:
        raise InvalidArgument("one-way needs `to` between its sides")

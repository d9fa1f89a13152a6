"""Which subscriptions an asker may see."""

from collections.abc import Sequence

from nexusnotify.matching.patterns import covers


def visible_to(visible: Sequence[str] | None, patterns: Sequence[str]) -> bool:
    """`visible` are the patterns of the asker's token, or None for one with the secret."""
    return visible is None or all(any(covers(own, one) for own in visible) for one in patterns)

"""What the nodes found when they tried filters, summed up and put in words."""

from collections.abc import Iterable

from nexusnotify.limits import quoted
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.survey import Miss, Verdict
from nexusnotify_tools.cli.output import counted

_SHOWN = 3
# No other value would get past these, so they are mistakes where they hold for everything.
_MISTAKES = {
    "missing": "name the field as the source does, in the same letter case; `nexusnotify sub "
    "--json` shows what it sends",
    "type": "test the field as what it is: text in single quotes, a number without, a time as "
    "TIMESTAMP '2024-05-17 08:30'",
    "units": "advertise the field's unit at the source, and ask for one that measures the same",
    "no-location": "publish with a location, or subscribe without an area",
    "frame": "subscribe with the crs that the source advertises",
}
_PLACE = "check the area and the relation; positions are longitude first, then latitude"
_REMEDIES = {**_MISTAKES, "advertised-area": _PLACE, "area": _PLACE}


def summed(verdicts: Iterable[Verdict]) -> Verdict:
    total = Verdict()
    misses: dict[str, Miss] = {}
    for one in verdicts:
        total.tried, total.passed = total.tried + one.tried, total.passed + one.passed
        total.events, total.beyond = total.events + one.events, total.beyond + one.beyond
        for miss in one.misses:
            same = misses.setdefault(miss.text, Miss(miss.kind, miss.text, 0))
            same.count, same.hint = same.count + miss.count, same.hint or miss.hint
    total.misses = sorted(misses.values(), key=lambda miss: -miss.count)
    return total


def passes_none(verdict: Verdict) -> bool:
    return not verdict.passed if verdict.tried else 0 < verdict.events == verdict.beyond


def is_mistaken(verdict: Verdict) -> bool:
    return any(miss.kind in _MISTAKES and miss.count == verdict.tried for miss in verdict.misses)


def whose(selector: Selector) -> str:
    return f"the filter of a subscription to {quoted(selector.patterns[0])}"


def account(name: str, verdict: Verdict) -> str:
    if not verdict.tried:
        if passes_none(verdict):
            return f"{name} has an area outside those that the sources advertised"
        return f"{name} was not checked: the logs have no notification to try it on"
    passed = f"{verdict.passed:,}" if verdict.passed else "none"
    reasons = "; ".join(
        f"in {miss.count:,}, {miss.text}" + (f" ({miss.hint})" if miss.hint else "")
        for miss in verdict.misses[:_SHOWN]
    )
    found = f"{name} passes {passed} of the last {counted(verdict.tried, 'notification')}"
    return f"{found}: {reasons}" if reasons else found


def remedy(verdict: Verdict) -> str:
    if not verdict.misses:
        return _PLACE
    return _REMEDIES.get(
        verdict.misses[0].kind, "loosen the condition, or wait for a notification that meets it"
    )

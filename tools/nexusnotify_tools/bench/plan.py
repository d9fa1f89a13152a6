"""Turns what the user chose into the cases to run."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.bench.cases import CASES, OURS, TLS, USUAL_BYTES, USUAL_CASES, Case


@dataclass(frozen=True)
class Choice:
    """Whatever is left empty stays as the cases have it."""

    cases: Collection[str] = ()
    families: Collection[str] = ()
    size_bytes: int | None = None
    seconds: float | None = None
    count: int | None = None
    csv: Path | None = None
    zones: Path | None = None


def local_cases(choice: Choice) -> list[Case]:
    """The chosen cases, each with the chosen systems that it has."""
    cases = []
    for name in dict.fromkeys(choice.cases or USUAL_CASES):
        case = CASES[name]
        if choice.families:
            chosen = [s for s in case.possible_systems() if s.family in choice.families]
            case = replace(case, systems=tuple(chosen))
        if case.systems:
            cases.append(_resized(case, choice))
    if not cases:
        raise InvalidArgument(
            f"{', '.join(choice.families)} has no part in {', '.join(choice.cases)}; "
            "choose another case or system"
        )
    return cases


def own_cluster_cases(choice: Choice, nodes: int, secure: bool) -> list[Case]:
    """The cases for a path of that many nodes which are already running."""
    usual = ["one-node", "latency"] if nodes == 1 else ["two-nodes", "latency-two-nodes"]
    others = {"one-node", "latency", "two-nodes", "latency-two-nodes"} - {*usual}
    possible = [name for name, case in CASES.items() if OURS in case.systems and name not in others]
    cases = []
    for name in dict.fromkeys(choice.cases or ["positions", *usual]):
        if name not in possible:
            raise InvalidArgument(
                f"the case {name} cannot use the given nodes; choose from {', '.join(possible)}"
            )
        system = CASES[name].systems[0]
        system = TLS if secure and system is OURS else system
        cases.append(_resized(replace(CASES[name], systems=(system,), nodes=nodes), choice))
    return cases


def _resized(case: Case, choice: Choice) -> Case:
    usual = case.workload
    workload = replace(
        usual,
        count=choice.count or usual.count,
        seconds=choice.seconds or usual.seconds,
        csv=choice.csv,
        zones=choice.zones,
    )
    # The other cases of bytes are named for their size.
    if choice.size_bytes and usual.size_bytes == USUAL_BYTES:
        workload = replace(workload, size_bytes=choice.size_bytes)
    return replace(case, workload=workload)

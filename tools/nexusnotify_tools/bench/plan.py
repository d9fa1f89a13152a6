"""Turns what the user chose into the cases to run."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.bench.cases import CASES, USUAL_BYTES, Case, Entry
from nexusnotify_tools.bench.systems import OURS, OURS_WITH_TLS


@dataclass(frozen=True)
class Choice:
    """Whatever is left empty stays as the cases have it."""

    cases: Collection[str] = ()
    families: Collection[str] = ()
    size_bytes: int | None = None
    seconds: float | None = None
    count: int | None = None


def local_cases(choice: Choice) -> list[Case]:
    """The chosen cases, each with the chosen systems that it has."""
    cases = []
    for case in CASES.values():
        entries = [e for e in case.entries if e.system.family in choice.families]
        if case.name in (choice.cases or CASES) and (entries or not choice.families):
            cases.append(_resized(replace(case, entries=tuple(entries or case.entries)), choice))
    if not cases:
        raise InvalidArgument(
            f"{', '.join(choice.families)} has no part in {', '.join(choice.cases)}; "
            "choose another case or system"
        )
    return cases


def own_cluster_cases(choice: Choice, nodes: int, secure: bool) -> list[Case]:
    """The cases for a path of that many nodes which are already running."""
    usual = ["one-node", "latency"] if nodes == 1 else ["two-nodes", "latency-two-nodes"]
    possible = [*usual, "small", "large", "dicts", "sync"]
    cases = []
    for name in dict.fromkeys(choice.cases or usual):
        if name not in possible:
            raise InvalidArgument(
                f"the case {name} cannot use the given nodes; choose from {', '.join(possible)}"
            )
        system = CASES[name].entries[0].system
        entry = Entry(OURS_WITH_TLS if secure and system is OURS else system, nodes)
        cases.append(_resized(replace(CASES[name], entries=(entry,)), choice))
    return cases


def _resized(case: Case, choice: Choice) -> Case:
    workload = replace(
        case.workload, seconds=choice.seconds or case.workload.seconds, count=choice.count
    )
    # The other cases are named for their size.
    if choice.size_bytes and workload.size_bytes == USUAL_BYTES:
        workload = replace(workload, size_bytes=choice.size_bytes)
    return replace(case, workload=workload)

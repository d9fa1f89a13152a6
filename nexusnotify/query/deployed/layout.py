"""From a plan to its stages, and from those to tasks that have yet to be placed."""

from collections.abc import Sequence
from dataclasses import replace

from nexusnotify.errors import InvalidArgument, LimitExceeded
from nexusnotify.limits import quoted
from nexusnotify.query.deployed.strategies import Modify, Partition, Stage, first_to_fragment
from nexusnotify.query.flow.task import MAX_TASKS, PER_SOURCE, Reads, Task
from nexusnotify.query.plan import Plan
from nexusnotify.wire.messages import Scope

MAX_REPLICAS = 5
MAX_FRAGMENTS = 64
MAX_NEAR_NODES = 32


def operators_of(plan: Plan) -> tuple[str, ...]:
    present = {
        "scan": True,
        "filter": plan.condition is not None,
        "partial": has_panes(plan),
        "aggregate": plan.window is not None,
        "having": plan.having is not None,
        "project": True,
    }
    return tuple(operator for operator, is_present in present.items() if is_present)


def has_panes(plan: Plan) -> bool:
    return plan.window is not None and plan.window.kind in ("tumble", "hop")


def stages_of(plan: Plan, partition: Partition, modifiers: Sequence[Modify]) -> list[Stage]:
    operators = operators_of(plan)
    stages = _checked(partition(operators), operators)
    for modify in modifiers:
        stages = _checked(modify(stages), operators)
    return stages


def split_for_sharing(stage: Stage) -> list[Stage]:
    """What follows the aggregation is each query's own."""
    cut = stage.operators.index("aggregate") + 1
    return [
        replace(stage, operators=part) for part in (stage.operators[:cut], stage.operators[cut:])
    ]


def tasks_of(
    stages: Sequence[Stage], computation: str, near: Sequence[str], shared: str | None
) -> list[Task]:
    """`shared` names the streams of the first stage, if other queries may share that."""
    tasks: list[Task] = []
    before: list[Reads | None] = [None]
    is_windowed = any("aggregate" in stage.operators for stage in stages)
    for depth, stage in enumerate(stages):
        is_shared = shared is not None and depth == 0
        beats = is_windowed and stage.operators[-1] in PER_SOURCE
        is_near = depth == 0 and stage.operators[-1] == "partial"
        copies = _copies(stage.replicas, near[:MAX_NEAR_NODES] if is_near else ())
        made: list[Reads | None] = []
        for index in range(stage.fragments):
            stream = f"{shared if is_shared else computation}/{depth}.{index}"
            fragment = (index, stage.fragments) if stage.fragments > 1 else None
            reads = before[index % len(before)]
            tasks += (
                Task(stream, number, stage.operators, reads, *copy, fragment, beats, is_shared)
                for number, copy in enumerate(copies)
            )
            shares = 1 + max(max(shares) for _, shares, _ in copies) if beats else 0
            own = f"{stream}/{computation}" if is_shared else stream
            made.append(Reads(own, stage.operators[-1], shares))
        before = made
    if len(tasks) > MAX_TASKS:
        raise LimitExceeded(
            f"the query would run as {len(tasks):,} tasks; the limit is {MAX_TASKS} "
            "(give fewer replicas or fragments)"
        )
    return tasks


def _copies(replicas: int, near: Sequence[str]) -> list[tuple[int, tuple[int, ...], Scope | None]]:
    """Only the first copy is spread among the sources. The others follow a source that moves."""
    nodes = tuple(map(bytes.fromhex, near))
    scopes: list[Scope | None] = [Scope((node,)) for node in nodes]
    scopes.append(Scope(nodes, outside=True) if nodes else None)
    every = tuple(range(len(scopes)))
    first = [(0, (share,), scope) for share, scope in enumerate(scopes)]
    return [*first, *((copy, every, None) for copy in range(1, replicas))]


def _checked(given: Sequence[Stage], operators: tuple[str, ...]) -> list[Stage]:
    if not isinstance(given, list | tuple) or not all(isinstance(one, Stage) for one in given):
        raise InvalidArgument(
            f"a strategy returned {quoted(given)}; it must return a list of Stage"
        )
    listed = tuple(one for stage in given for one in stage.operators)
    without_partial = tuple(one for one in operators if one != "partial")
    if listed not in (operators, without_partial) or not all(stage.operators for stage in given):
        raise InvalidArgument(
            f"a strategy's stages hold {', '.join(map(str, listed)) or 'nothing'}; "
            f"they must hold {', '.join(operators)} in that order, and may leave out only partial"
        )
    for stage in given:
        for name, most in (("replicas", MAX_REPLICAS), ("fragments", MAX_FRAGMENTS)):
            if type(count := getattr(stage, name)) is not int or not 1 <= count <= most:
                raise InvalidArgument(f"{name} is {quoted(count)}; give a number from 1 to {most}")
    first = first_to_fragment(given)
    counts = [stage.fragments for stage in given]
    if counts != [1] * first + [counts[first]] * (len(counts) - first):
        raise InvalidArgument(
            f"the stages have {counts} fragments; those from the one that aggregates on must have "
            "one number of them, and those before it 1"
        )
    # A partial aggregate is of no use in the task that completes it.
    return [
        replace(stage, operators=tuple(one for one in stage.operators if one != "partial"))
        if "aggregate" in stage.operators
        else replace(stage, operators=tuple(stage.operators))
        for stage in given
    ]

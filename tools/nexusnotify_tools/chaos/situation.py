"""Which faults are in force. It does no I/O, so a scenario is tried here before anything starts."""

from collections.abc import Iterable, Sequence
from itertools import permutations, product

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.chaos.faults import LINK_VERBS, Fault
from nexusnotify_tools.chaos.lane import CLEAR, Condition
from nexusnotify_tools.chaos.words import one_of

# A node knows a client only by the role in its hello.
ROLES = {"sources": "source", "receivers": "receiver"}

# For each verb: the states in which it can be used, and the state that it leaves.
_TRANSITIONS = {
    "kill": (("running", "frozen"), "down"),
    "stop": (("running",), "down"),
    "restart": (("running", "frozen", "down"), "running"),
    "freeze": (("running",), "frozen"),
    "thaw": (("frozen",), "running"),
}


class Situation:
    def __init__(self, nodes: Sequence[str], workers: Sequence[str] = ()) -> None:
        """`workers` are the processes of a workload, which can be frozen and thawed."""
        self.nodes = tuple(nodes)
        self.states = dict.fromkeys([*nodes, *workers], "running")
        self.links: dict[tuple[str, str], Condition] = {}

    def apply(self, fault: Fault) -> None:
        """If this raises, nothing has changed."""
        repeated = [name for name in fault.names if fault.names.count(name) > 1]
        if repeated:
            raise InvalidArgument(f"{repeated[0]} is named twice")
        if fault.verb == "heal":
            self.links.clear()
        elif fault.verb in LINK_VERBS:
            for pair in self._pairs(fault):
                self.links[pair] = _under(fault, self.condition(*pair))
        else:
            self._change_states(fault)

    def condition(self, sender: str, recipient: str) -> Condition:
        return self.links.get((sender, recipient), CLEAR)

    def named(self, state: str) -> list[str]:
        return [name for name, its_state in self.states.items() if its_state == state]

    def _change_states(self, fault: Fault) -> None:
        before, after = _TRANSITIONS[fault.verb]
        for name in fault.names:
            if fault.verb in ("freeze", "thaw"):
                one_of(name, self.states, "a process")
            else:
                one_of(name, self.nodes, "a node")
            if self.states[name] not in before:
                raise InvalidArgument(f"cannot {fault.verb} {name}, which is {self.states[name]}")
        self.states.update(dict.fromkeys(fault.names, after))

    def _pairs(self, fault: Fault) -> list[tuple[str, str]]:
        sides = [self._parties(side) for side in fault.sides] or [[node] for node in self.nodes]
        if len(fault.sides) == 1:
            sides.append([node for node in self.nodes if node not in sides[0]])
        directions = [(sides[0], sides[1])] if fault.one_way else permutations(sides, 2)
        pairs = [
            (sender, recipient)
            for senders, recipients in directions
            for sender, recipient in product(senders, recipients)
            if sender in self.nodes or recipient in self.nodes
        ]
        if not pairs:
            raise InvalidArgument("no link lies between these sides; leave a node for the other")
        return pairs

    def _parties(self, side: Iterable[str]) -> list[str]:
        known = [*self.nodes, *ROLES, "clients"]
        names = [one_of(name, known, "a node or a kind of client") for name in side]
        return [party for name in names for party in (ROLES if name == "clients" else [name])]


def _under(fault: Fault, condition: Condition) -> Condition:
    if fault.verb == "delay":
        return condition._replace(delay_s=fault.amount)
    if fault.verb == "throttle":
        return condition._replace(bytes_per_s=fault.amount)
    return condition._replace(cut=True)

"""Five hosts on a switch, with one fault made by nftables: `python -m tests.chaos.switch FAULT`.

It changes the network, so it must be started in namespaces of its own, with `unshare -rnm`.
"""

import asyncio
import re
import subprocess
import sys
import time
from contextlib import AsyncExitStack

from nexusnotify_tools.chaos.jobs import ReceiverJob, SourceJob
from nexusnotify_tools.chaos.workload import Workload
from nexusnotify_tools.checker import History, check, timeline
from nexusnotify_tools.checker import history as h
from nexusnotify_tools.checker.judge import recovery_s
from nexusnotify_tools.processes import NodeProcess, until_joined

ADDRESSES = {f"n{number}": f"10.77.0.{number}" for number in range(1, 6)}
JOBS = [
    SourceJob("s1", "n1"),
    SourceJob("s2", "n4"),
    ReceiverJob("r1", "n2"),
    ReceiverJob("r2", "n5"),
]
FAULT_S = 30


def coming_from(*hosts: str) -> str:
    return f"ip saddr {{ {', '.join(ADDRESSES[host] for host in hosts)} }}"


# What each host drops. That is on input, because a drop on output is an error to the sender.
FAULTS = {
    "partition": dict.fromkeys(["n1", "n2"], coming_from("n3", "n4", "n5"))
    | dict.fromkeys(["n3", "n4", "n5"], coming_from("n1", "n2")),
    "one-way": {"n5": coming_from("n1")},
    "loss": dict.fromkeys(ADDRESSES, "iifname eth0 numgen random mod 100 < 10"),
}


def inside(host: str) -> list[str]:
    return ["ip", "netns", "exec", host]


def nft(host: str, command: str) -> str:
    return subprocess.check_output([*inside(host), "nft", command], text=True)


def build_network() -> None:
    if subprocess.check_output(["ip", "link", "show", "up"]):
        sys.exit("this is a real network; start it with unshare -rnm")
    commands = [
        "mount -t tmpfs tmpfs /run",
        "ip link add br0 type bridge",
        "ip link set br0 up",
        "ip address add 10.77.0.254/24 dev br0",  # for asking the nodes about their peers
    ]
    for host, address in ADDRESSES.items():
        commands += [
            f"ip netns add {host}",
            f"ip link add to-{host} type veth peer name eth0 netns {host}",
            f"ip link set to-{host} master br0 up",
            f"ip -n {host} address add {address}/24 dev eth0",
            f"ip -n {host} link set eth0 up",
            f"ip -n {host} link set lo up",
        ]
    for command in commands:
        subprocess.run(command.split(), check=True)
    for host in ADDRESSES:
        nft(host, "add table inet f; add chain inet f in { type filter hook input priority 0; }")


def heal() -> int:
    """Return how many packets were dropped."""
    rules = "".join(nft(host, "list chain inet f in") for host in ADDRESSES)
    for host in ADDRESSES:
        nft(host, "flush chain inet f in")
    return sum(map(int, re.findall(r"counter packets (\d+)", rules)))


async def suffer(fault: h.FaultKind) -> None:
    async with AsyncExitStack() as stack:
        nodes: dict[str, NodeProcess] = {}
        for host, address in ADDRESSES.items():
            nodes[host] = await NodeProcess.start(
                listen=f"tcp://{address}:8100",
                join=[nodes["n1"].url] if nodes else [],
                arguments=["--insecure"],
                under=inside(host),
            )
            stack.push_async_callback(nodes[host].kill)
        await until_joined(list(nodes.values()), 30)
        workload = Workload(JOBS)
        stack.push_async_callback(workload.close)
        await workload.spawn({host: node.url for host, node in nodes.items()}, inside)

        cluster = h.Cluster(time.monotonic(), tuple(nodes))
        await workload.begin()
        await asyncio.sleep(2)
        began = h.Fault(time.monotonic(), fault, fault)
        for host, packets in FAULTS[fault].items():
            nft(host, f"add rule inet f in {packets} counter drop")
        await asyncio.sleep(FAULT_S)
        dropped = heal()
        healed = h.Healed(time.monotonic(), fault)
        await workload.until_caught_up(recovery_s(cluster))
        caught_up_s = time.monotonic() - healed.time
        await workload.finish(recovery_s(cluster))

        faults = History([cluster, began, healed, h.Finished(time.monotonic())])
        history = History.merged([faults, workload.history()])
        worst_s = max(latency for line in workload.latencies().values() for _, latency in line)
        assert all(node.exit_code is None for node in nodes.values())

    verdict = check(history)
    print(f"\n{timeline(history, verdict)}\n{verdict}")
    print(f"{dropped:,} packets dropped, worst latency {worst_s:.1f} s, ", end="")
    print(f"caught up {caught_up_s:.1f} s after healing")
    assert verdict.ok
    assert verdict.delivered == 2 * verdict.published  # it all fitted in the buffers
    assert dropped and (fault == "loss" or worst_s > FAULT_S - 1), "the fault did not bite"


if __name__ == "__main__":
    build_network()
    asyncio.run(suffer(sys.argv[1]))

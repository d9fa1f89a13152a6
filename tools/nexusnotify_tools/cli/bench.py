"""`nexusnotify bench`"""

import os
from dataclasses import asdict

import click

from nexusnotify.errors import NexusNotifyError
from nexusnotify.limits import MAX_DATA_BYTES
from nexusnotify_tools.bench.results import PERCENTILES, Report, Result
from nexusnotify_tools.bench.soap_suite import NODES, SoapReport, run_soap_suite
from nexusnotify_tools.bench.suite import PACED_RATE, run_suite
from nexusnotify_tools.bench.systems import PEERS
from nexusnotify_tools.bench.workload import HEADER
from nexusnotify_tools.cli.options import Access, access_options
from nexusnotify_tools.cli.output import counted, print_json, print_table, say
from nexusnotify_tools.cli.running import run
from nexusnotify_tools.processes import forget_user_settings


@click.command(
    "bench",
    context_settings={"show_default": True},
    epilog="""\b
Examples:
  nexusnotify bench
  nexusnotify bench --soap
  nexusnotify bench --size 64 --runs 5 --json
  nexusnotify bench --node tcp://127.0.0.1:8100 --node tcp://127.0.0.1:8101""",
)
@click.option(
    "--size",
    type=click.IntRange(HEADER.size, MAX_DATA_BYTES),
    default=1243,
    metavar="BYTES",
    help="The size of each notification's data.",
)
@click.option(
    "--count",
    type=click.IntRange(min=1),
    default=200_000,
    metavar="N",
    help="How many to send at full speed in each run.",
)
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=3,
    metavar="N",
    help="How often to measure each case.",
)
@click.option(
    "--node",
    "nodes",
    metavar="URL",
    multiple=True,
    help="Measure your own cluster instead. Given twice: the source's node, then the receiver's.",
)
@click.option(
    "--soap",
    is_flag=True,
    help="Measure SOAP instead: the transport and foreign calls, which send parts of the count.",
)
@access_options
@click.option("--json", "as_json", is_flag=True, help="Print everything, as one JSON object.")
def command(
    size: int,
    count: int,
    runs: int,
    nodes: tuple[str, ...],
    soap: bool,
    access: Access,
    as_json: bool,
) -> None:
    """Measure rate and latency through one and two nodes, with and without TLS.

    NATS is measured too, if it is installed. It takes a minute or two, on free ports of loopback,
    and fails if a notification is lost.
    """
    if len(nodes) > 2:
        raise click.UsageError(
            f"--node is given {len(nodes)} times; the limit is 2 (the source's, the receiver's)"
        )
    if nodes and soap:
        raise click.UsageError("--soap starts its own nodes; for yours, give --node their SOAP URL")
    if nodes:
        _export(access)
    elif access:
        raise click.UsageError("--cluster and --secret-file are for your own cluster; give --node")
    else:
        forget_user_settings()
    report: Report | SoapReport
    if soap:
        report = run(run_soap_suite(size_bytes=size, count=count, runs=runs, say=say))
    else:
        report = run(run_suite(size_bytes=size, count=count, runs=runs, urls=nodes, say=say))
    if as_json:
        print_json(asdict(report))
    elif isinstance(report, SoapReport):
        _print_soap_report(report)
    else:
        _print_report(report)
    others = [peer.name for peer in PEERS]
    if any(r.lost or r.faulty for r in report.results if r.system not in others):
        raise NexusNotifyError("notifications were lost, repeated, damaged or out of order")


def _export(access: Access) -> None:
    """The source and the receiver are other processes, and a secret cannot go in their flags."""
    if "cluster" in access:
        os.environ["NEXUSNOTIFY_CLUSTER"] = access["cluster"]
    if "secret" in access:
        os.environ["NEXUSNOTIFY_SECRET"] = access["secret"]
        for other_way in ("NEXUSNOTIFY_SECRET_FILE", "NEXUSNOTIFY_TOKEN"):
            os.environ.pop(other_way, None)


def _print_setting(report: Report | SoapReport) -> None:
    print("; ".join(f"{name} {version}" for name, version in report.versions.items()))
    print(report.machine)


def _print_soap_report(report: SoapReport) -> None:
    _print_setting(report)
    print(f"{counted(report.runs, 'run')} at {report.size_bytes:,} bytes, through {NODES} nodes\n")
    print_table(
        ("CASE", "MEDIAN/S", "SPREAD", "CPU", "ECHO/S", "ECHO CPU", "LOST"),
        [
            (
                result.system,
                f"{result.median_rate:,.0f}",
                f"{min(result.rates):,.0f} to {max(result.rates):,.0f}",
                f"{result.processor_us:,.1f}",
                f"{result.echo_median_rate:,.0f}",
                f"{result.echo_processor_us:,.1f}",
                _losses(result.lost, result.faulty),
            )
            for result in report.results
        ],
    )
    print("\nCPU is in microseconds a notification, at the busier node or at the bare echo server.")


def _print_report(report: Report) -> None:
    _print_setting(report)
    print(f"{counted(report.runs, 'run')} of {report.count:,} x {report.size_bytes:,} bytes\n")
    print_table(
        ("NODES", "SYSTEM", "MEDIAN/S", "SPREAD", "RATIO", "LOST"),
        [_rate_row(result) for result in report.results],
    )
    print(f"\nOne-way latency at {PACED_RATE:,} a second, in microseconds\n")
    print_table(
        ("NODES", "SYSTEM", *(f"P{percent}" for percent in PERCENTILES)),
        [
            (str(result.nodes), result.system, *(f"{us:,.0f}" for us in result.latency_us.values()))
            for result in report.results
        ],
    )
    if idle := report.idle_node:
        print(
            f"\nAn idle node: {idle.resident_bytes / 1e6:.0f} MB resident, "
            f"{idle.core_share:.2%} of a core over {idle.seconds:.0f} s"
        )


def _rate_row(result: Result) -> list[str | list[str]]:
    return [
        str(result.nodes),
        result.system,
        f"{result.median_rate:,.0f}",
        f"{min(result.rates):,.0f} to {max(result.rates):,.0f}",
        [f"{ratio:.2f}x {peer}" for peer, ratio in result.ratio_to.items()],
        _losses(result.lost, result.faulty),
    ]


def _losses(lost: int, faulty: int) -> str:
    return f"{lost:,}" + (f" (and {faulty:,} faulty)" if faulty else "")

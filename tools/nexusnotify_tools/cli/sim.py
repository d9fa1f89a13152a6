"""`nexusnotify sim`"""

import os
import time

import click

from nexusnotify_tools.cli.output import counted, say
from nexusnotify_tools.processes import forget_user_settings
from nexusnotify_tools.sim.sweep import run_seed, sweep

_DEFAULT_SEEDS = 100
_PROGRESS_EVERY_S = 5.0
_FAILURES_IN_FULL = 3


@click.command(
    "sim",
    epilog="""\b
Examples:
  nexusnotify sim --seeds 1000
  nexusnotify sim --seed 42""",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Run this seed, and show it.")
@click.option(
    "--seeds",
    type=click.IntRange(1),
    metavar="N",
    help=f"Run N seeds, from --seed or else from 0.  [default: {_DEFAULT_SEEDS}]",
)
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Processes to use.  [default: all cores]"
)
def command(seed: int | None, seeds: int | None, jobs: int | None) -> None:
    """Run the real nodes and clients through random faults, in virtual time.

    A seed decides the cluster, the load and the faults, and replays exactly. The exit code is 1
    if any seed breaks the delivery promise. No socket is opened.
    """
    forget_user_settings()
    if seed is not None and seeds is None:
        passed = _replay(seed)
    else:
        first, count = seed or 0, seeds or _DEFAULT_SEEDS
        passed = _sweep(range(first, first + count), min(jobs or os.cpu_count() or 1, count))
    if not passed:
        raise SystemExit(1)


def _replay(seed: int) -> bool:
    outcome = run_seed(seed)
    print(outcome)
    print(f"seed {seed} {'passed' if outcome.ok else 'failed'}, digest {outcome.history.digest()}")
    return outcome.ok


def _sweep(seeds: range, jobs: int) -> bool:
    began = told_at = time.monotonic()
    failed = 0
    for done, (seed, failure) in enumerate(sweep(seeds, jobs), 1):
        if failure:
            failed += 1
            print(f"seed {seed} failed; replay it with `nexusnotify sim --seed {seed}`", flush=True)
            if failed <= _FAILURES_IN_FULL:
                print(failure, end="\n\n", flush=True)
        if time.monotonic() - told_at >= _PROGRESS_EVERY_S:
            told_at = time.monotonic()
            left_s = (told_at - began) / done * (len(seeds) - done)
            say(f"{done:,} of {len(seeds):,} seeds, {failed:,} failed, about {left_s:.0f} s left")
    passed = counted(len(seeds) - failed, "seed")
    print(f"{passed} passed and {failed:,} failed in {time.monotonic() - began:.1f} s")
    return not failed

"""`nexusnotify secret`"""

import click

from nexusnotify.security.authority import new_secret


@click.command(
    "secret",
    epilog="""\b
Examples:
  (umask 077; nexusnotify secret > cluster.secret)
  export NEXUSNOTIFY_SECRET=$(nexusnotify secret)""",
)
def command() -> None:
    """Print a new secret for a cluster.

    Give every node the same one. Whoever has it can do anything in the cluster, so give other
    clients a token instead.
    """
    print(new_secret(), flush=True)

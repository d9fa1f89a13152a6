"""`nexusnotify secret`"""

import click

from nexusnotify.security.authority import new_secret
from nexusnotify_tools.cli.output import print_secret


@click.command(
    "secret",
    epilog="""\b
Examples:
  nexusnotify secret > cluster.secret
  export NEXUSNOTIFY_SECRET=$(nexusnotify secret)""",
)
def command() -> None:
    """Print a new secret for a cluster.

    Give every node the same one. Whoever has it can do anything in the cluster, so give other
    clients a token instead. If the output is a file, it is made readable by you alone.
    """
    print_secret(new_secret())

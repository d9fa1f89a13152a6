"""The flags of `nexusnotify node`."""

import click

from nexusnotify_tools.settings import values
from nexusnotify_tools.settings.secrets import no_secret_option
from nexusnotify_tools.settings.table import SETTINGS, Setting


def node_flags() -> list[click.Parameter]:
    config = "A TOML file of settings.  [default: $NEXUSNOTIFY_CONFIG]"
    check = "Check and print the settings, and do not start."
    flags: list[click.Parameter] = [
        *(_option(setting) for setting in SETTINGS.values() if setting.flag),
        click.Option(["--config"], metavar="FILE", help=config),
        click.Option(["--check"], is_flag=True, help=check),
    ]
    return no_secret_option(click.Command("node", params=flags)).params


def _option(setting: Setting) -> click.Option:
    """Click only collects the text. With no default, a flag that was not given can be told."""
    assert setting.flag
    default = setting.kind.show(setting.default)
    text = setting.help + (f"  [default: {default}]" if default else "")
    if setting.kind is values.SWITCH:
        return click.Option([f"{setting.flag}/--no-{setting.flag[2:]}"], default=None, help=text)
    return click.Option(
        [setting.flag], multiple=setting.kind.plural, metavar=setting.kind.placeholder, help=text
    )

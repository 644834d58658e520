"""The `shardwright` command."""

from importlib import import_module

import click

_COMMANDS = ("move", "operator", "plan")


class _LazyGroup(click.Group):
    """Imports only the command that is run, so that a mover never loads Kubernetes' libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup)
@click.version_option(package_name="shardwright")
def main() -> None:
    """Run sharded PostgreSQL on Kubernetes, and reshard it online."""

"""The `cas-run` command. Each subcommand imports what it needs when it runs."""

import click

from cas import commands
from runner.cli import publishing, reading, running, starting
from runner.cli.options import place_options, plugins

_COMMANDS = "cas_run.commands"


class _Group(click.Group):
    """Adds the commands that other packages register, looking for them only when needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *plugins(_COMMANDS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in plugins(_COMMANDS):
            found: click.Command = plugins(_COMMANDS)[cmd_name].load()
            return found
        return self.commands.get(cmd_name)


@click.group(
    cls=_Group,
    commands=[*starting.COMMANDS, *running.COMMANDS, *reading.COMMANDS, *publishing.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, and any gate passed; 1 damage, or a job failed or was lost; "
    "2 usage; 3 refused, with no attempt spent; 4 the verdict is FAIL.",
)
@place_options
@click.version_option(package_name="cas-run")
def cas_run() -> None:
    """Run an experiment from pinned inputs to a verdict that others can check."""


def main() -> None:
    commands.run(cas_run)

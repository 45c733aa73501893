"""The entry point of `cfx`."""

from importlib.metadata import entry_points

import click

from cfx_runtime.commands.audit import audit
from cfx_runtime.commands.bench import bench
from cfx_runtime.commands.demo import demo
from cfx_runtime.commands.explain import explain
from cfx_runtime.commands.inspect import inspect
from cfx_runtime.commands.ray import ray
from cfx_runtime.commands.serve import serve
from cfx_runtime.release import VERSION

_ADDED = "cfx.commands"


class _Commands(click.Group):
    """Other packages add commands by entry points, so that the runtime need not import them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *entry_points(group=_ADDED).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        return next((each.load() for each in entry_points(group=_ADDED, name=cmd_name)), None)


@click.group(cls=_Commands, commands=[audit, bench, demo, explain, inspect, ray, serve])
@click.version_option(VERSION, prog_name="cfx-runtime")
def main() -> None:
    """Counterfactual explanations for image classifiers."""

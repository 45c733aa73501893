"""The entry point of `cfx`."""

import click

from cfx_runtime.commands.demo import demo
from cfx_runtime.commands.explain import explain
from cfx_runtime.commands.inspect import inspect


@click.group(commands=[demo, explain, inspect])
@click.version_option(package_name="cfx-runtime")
def main() -> None:
    """Counterfactual explanations for image classifiers."""

"""The entry point of `cfx`."""

import click

from cfx_runtime.commands.audit import audit
from cfx_runtime.commands.bench import bench
from cfx_runtime.commands.demo import demo
from cfx_runtime.commands.explain import explain
from cfx_runtime.commands.inspect import inspect
from cfx_runtime.commands.ray import ray
from cfx_runtime.commands.serve import serve
from cfx_runtime.release import VERSION


@click.group(commands=[audit, bench, demo, explain, inspect, ray, serve])
@click.version_option(VERSION, prog_name="cfx-runtime")
def main() -> None:
    """Counterfactual explanations for image classifiers."""

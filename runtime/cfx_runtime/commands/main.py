"""The entry point of `cfx`."""

import os

import click

from cfx_runtime.commands.demo import demo
from cfx_runtime.commands.explain import explain
from cfx_runtime.commands.inspect import inspect
from cfx_runtime.commands.ray import ray
from cfx_runtime.commands.serve import serve


@click.group(commands=[demo, explain, inspect, ray, serve])
@click.version_option(package_name="cfx-runtime")
def main() -> None:
    """Counterfactual explanations for image classifiers."""
    # Otherwise ONNX Runtime reports to Microsoft. It reads this once, when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

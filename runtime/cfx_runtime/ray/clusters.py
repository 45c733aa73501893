"""Start a private Ray on this machine, or join a cluster, and share out its CPUs or GPUs."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import ray

from cfx_runtime.drivers.devices import usable_cores, why_no_cuda
from cfx_runtime.errors import DeviceError, InputError

_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps a Ray on Linux to the loopback address too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class Pool:
    device: str
    actors: int


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if address is not None and (address in ("", "local") or "://" in address):
        raise InputError(f"--address takes HOST:PORT or auto, on a cluster's node, not {address!r}")
    try:
        if address is None:
            _start_local()
        else:
            ray.init(address, logging_level=logging.ERROR)
        yield
    finally:
        ray.shutdown()


def plan_pool(device: str, actors: int | None, local: bool) -> Pool:
    """Ray would wait for ever for actors that do not fit. Only a cluster may grow to fit them."""
    resources = ray.cluster_resources()
    if device == "auto":
        usable = resources.get("GPU") and not (local and why_no_cuda())
        device = "cuda" if usable else "cpu"
    kind = "GPU" if device == "cuda" else "CPU"
    available = int(resources.get(kind, 0))
    if (local or actors is None) and (actors or 1) > available:
        raise DeviceError(f"each actor needs a {kind}, and Ray has {available} for {actors or 1}")
    return Pool(device, actors or available)


def _start_local() -> None:
    # Even with the dashboard and usage statistics off, Ray starts an API server that queries
    # the metadata addresses of three clouds. No option prevents that, and a job does not use it.
    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local", num_cpus=usable_cores(), include_dashboard=False, logging_level=logging.ERROR
        )

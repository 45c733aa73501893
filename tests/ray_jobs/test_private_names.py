"""What keeps a local Ray on loopback rests on private names, so Ray's version is bounded."""

import tomllib

import ray
from packaging.requirements import Requirement
from ray._private import node, ray_constants, services

from tests.conftest import ROOT


def test_the_extra_admits_no_later_minor_release_than_the_tested_one():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (allowed,) = (Requirement(line).specifier for line in extras["ray"])
    major, minor = map(int, ray.__version__.split(".")[:2])
    assert ray.__version__ in allowed
    assert f"{major}.{minor + 1}" not in allowed


def test_ray_still_goes_through_the_patched_names():
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    assert "ENABLE_RAY_CLUSTER" in services.get_node_ip_address.__code__.co_names
    assert "start_api_server" in node.Node.start_head_processes.__code__.co_names
    assert "start_api_server" in node.Node.start_api_server.__code__.co_names

"""Open a bundle under either driver, on the CPU provider."""

import numpy as np

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.bound import BoundDriver
from cfx_runtime.drivers.sessions import Provider

DRIVERS = ("loop", "bound")


def open_with(driver, path):
    if driver == "loop":
        return cfx.load(path, device="cpu")
    bundle = read_bundle(path)
    return cfx.Explainer(bundle, BoundDriver(bundle, Provider()))


def other_classes(sources, classes, seed=0):
    shifts = np.random.default_rng(seed).integers(1, classes, len(sources))
    return ((np.asarray(sources) + shifts) % classes).tolist()


def share_found(results):
    return np.mean([result.status == "found" for result in results])


def same_answer(one, other):
    """Equal up to float rounding."""
    if (one.status, one.target, one.steps) != (other.status, other.target, other.steps):
        return False
    numbers = [(each.probability, each.distance) for each in (one, other)]
    if one.status != "invalid_input" and not np.allclose(*numbers, rtol=0.01, atol=0.005):
        return False
    if (one.image is None) != (other.image is None):
        return False
    if one.image is not None:
        return np.abs(one.image.astype(int) - other.image).max() <= 1
    if {*one.ungrounded} != {*other.ungrounded}:
        return False
    weights, others = dict(one.concepts), dict(other.concepts)
    return all(abs(weights.get(n, 0) - others.get(n, 0)) < 1e-3 for n in weights | others)


def same_answers(ours, theirs):
    """For each pair, whether it is the same. Lists that are empty or unequal in length fail."""
    assert len(ours) == len(theirs) > 0
    return np.array([*map(same_answer, ours, theirs)])

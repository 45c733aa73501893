"""A bundle's answers under the CUDA driver, against those of the CPU driver."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.bound import BoundDriver

# Rounding can send a search down another path at a ReLU or a tie, but only now and then.
_LEAST_FRACTION_CLOSE = 0.9
# TF32 keeps 10 bits, and would be off by about ten times this.
_PROBABILITY_TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "8-bit": 5e-2}
# Of the map's peak.
_EVIDENCE_TOLERANCE = 0.05
_MAX_STEPS = 24


def on_provider(path, provider):
    bundle = read_bundle(path)
    return cfx.Explainer(bundle, BoundDriver(bundle, provider))


def compare(path, provider, images, targets, sizes):
    """A row for `predict`, for any `evidence`, and for each method and rule."""
    manifest = read_bundle(path).manifest
    tested, reference = on_provider(path, provider), cfx.load(path, device="cpu")
    targets = np.array(targets) % len(manifest.classes)
    error = float(np.abs(tested.predict(images) - reference.predict(images)).max())
    passed = error <= _PROBABILITY_TOLERANCE[manifest.precision]
    rows = [{"method": "predict", "error": error, "passed": passed}]
    for name, method in manifest.methods.items():
        if method.patches:
            errors = [abs(tested.evidence(x) - reference.evidence(x)).max() for x in images]
            close = float(np.mean(np.less(errors, _EVIDENCE_TOLERANCE)))
            passed = close >= _LEAST_FRACTION_CLOSE
            rows.append({"method": "evidence", "close": close, "passed": passed})
        for rule in method.rules:
            options = {"method": name, "step_rule": rule, "max_steps": _MAX_STEPS}
            expected = reference.explain_batch(images, targets, **options)
            fractions = {
                way: float(np.mean([_close(result, expected[row]) for row, result in answers]))
                for way, answers in _ways(tested, images, targets, sizes, options).items()
            }
            passed = min(fractions.values()) >= _LEAST_FRACTION_CLOSE
            rows.append({"method": name, "rule": rule, "close": fractions, "passed": passed})
    return [{"bundle": path.name, "cuda_graphs": provider.cuda_graphs} | row for row in rows]


def _ways(explainer, images, targets, sizes, options):
    """Each call has other inputs than the last in its bucket, which exposes a stale buffer."""
    random, targets = np.random.default_rng(0), np.array(targets)

    def answers(rows):
        results = explainer.explain_batch(images[rows], targets[rows], **options)
        return list(zip(rows, results, strict=True))

    def batches(size):
        return np.resize(random.permutation(len(images)), (max(2, len(images) // size), size))

    ways = {f"batches of {n}": [a for rows in batches(n) for a in answers(rows)] for n in sizes}
    with ThreadPoolExecutor(4) as pool:
        ways["four threads"] = [a for each in pool.map(answers, batches(sizes[0])) for a in each]
    return ways


def _close(result, expected):
    if (result.status, result.source, result.target) != (
        *(expected.status, expected.source, expected.target),
    ):
        return False
    if abs(result.distance - expected.distance) > 0.05 * expected.distance + 1e-4:
        return False
    # A patch is too small to show in the mean of a picture.
    if [x.kind for x in result.changes] != [x.kind for x in expected.changes]:
        return False
    if result.changes and abs(result.mask - expected.mask).sum() > 0.25 * expected.mask.sum():
        return False
    if result.image is not None:
        return np.abs(result.image.astype(int) - expected.image).mean() <= 2
    ours, theirs = dict(result.concepts), dict(expected.concepts)
    change = sum(abs(ours.get(name, 0) - theirs.get(name, 0)) for name in ours | theirs)
    return change <= 0.1 * sum(map(abs, theirs.values()))

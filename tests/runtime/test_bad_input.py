import itertools

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_runtime.drivers.devices import usable_cores, why_no_cuda
from cfx_runtime.inputs.targets import ClassIndex

BLANK = np.zeros((28, 28), np.uint8)


@pytest.fixture(scope="module")
def explainer(mnist_bundle):
    return cfx.load(mnist_bundle, device="cpu")


@pytest.mark.parametrize(
    ("arguments", "builtin", "message"),
    [
        ({"target": 10}, ValueError, "from 0 to 9"),
        ({"target": -1}, ValueError, "from 0 to 9"),
        ({"target": "eight"}, ValueError, "unknown class 'eight'"),
        ({"target": True}, TypeError, "class index"),
        ({"target": 1.0}, TypeError, "class index"),
        ({"image": BLANK / 255}, TypeError, "must be uint8"),
        ({"image": BLANK + np.nan}, ValueError, "NaN"),
        ({"image": BLANK[0]}, ValueError, r"not \(28,\)"),
        ({"image": BLANK.ravel()}, ValueError, "flattened"),
        ({"image": BLANK.reshape(1, -1)}, ValueError, "flattened"),
        ({"time_limit": 10**400}, ValueError, "seconds"),
        ({"image": BLANK[None]}, ValueError, "channels-first"),
        ({"image": BLANK[:0]}, ValueError, "pixels"),
        ({"image": BLANK.tolist()}, TypeError, "not list"),
        ({"image": b""}, ValueError, "cannot read"),
        ({"image": "absent.png"}, FileNotFoundError, "absent.png"),
        ({"method": "clarty"}, ValueError, "did you mean 'clarity'"),
        ({"step_rule": "sparse"}, ValueError, "unknown clarity step rule"),
        ({"learning_rate": 0.1}, ValueError, "does not use learning_rate"),
        ({"step_rule": "adam", "radius": 1}, ValueError, "does not use radius"),
        ({"concepts": ["red"]}, ValueError, "does not use concepts"),
        ({"confidence": 1}, ValueError, "below 1"),
        ({"confidence": float("nan")}, ValueError, "below 1"),
        ({"max_steps": 1.5}, ValueError, "whole number"),
        ({"max_steps": 10**9}, ValueError, "100,000"),
        ({"radius": "1"}, TypeError, "finite number"),
        ({"time_limit": -1}, ValueError, "seconds"),
        ({"max_step": 3}, TypeError, "did you mean 'max_steps'"),
    ],
)
def test_a_bad_argument_names_its_cause(explainer, arguments, builtin, message):
    with pytest.raises(cfx.Error, match=message) as caught:
        explainer.explain(**{"image": BLANK} | arguments)
    assert isinstance(caught.value, builtin)


@pytest.mark.parametrize("single", [BLANK, BLANK[..., None], np.dstack([BLANK] * 3), "a.png", b"a"])
def test_one_image_is_not_misread_as_a_batch(explainer, single):
    with pytest.raises(cfx.Error, match="single image in a list"):
        explainer.predict(single)


def test_a_batch_call_checks_its_own_arguments(explainer):
    with pytest.raises(cfx.Error, match="2 targets for 1 inputs"):
        explainer.explain_batch([BLANK], [1, 2])
    with pytest.raises(cfx.Error, match="on_error"):
        explainer.explain_batch([BLANK], on_error="skip")
    with pytest.raises(cfx.Error, match="only concept methods"):
        explainer.explain_features(np.zeros((1, 16)))


def test_a_name_wins_over_an_index_and_a_shared_name_is_refused():
    index = ClassIndex(["2", "crane", "0", "crane"])
    assert [index.resolve(target) for target in ("0", "1", 0, np.int64(3))] == [2, 1, 0, 3]
    with pytest.raises(cfx.Error, match=r"\[1, 3\]"):
        index.resolve("crane")


@pytest.mark.parametrize("arguments", [{"device": "gpu"}, {"device": "cuda:x"}, {"threads": 0}])
def test_load_checks_its_arguments(mnist_bundle, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        cfx.load(mnist_bundle, **arguments)


def test_a_missing_gpu_is_an_error_and_auto_tells_its_choice(mnist_bundle):
    with pytest.raises(RuntimeError, match="cannot use"):
        cfx.load(mnist_bundle, device="cuda:999")
    assert cfx.load(mnist_bundle).device == ("cpu" if why_no_cuda() else "cuda")


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "150000 100000\n"}, True),
        ({"cpu.max": "20000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_respect_a_containers_quota(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if limited else 64)


def test_an_iterator_is_not_read_past_the_limit(mnist_bundle, digits):
    explainer, left = cfx.load(mnist_bundle), iter(range(1_000_010))
    for images in (itertools.repeat(digits[0], 10**12), (digits[0] for _ in left)):
        with pytest.raises(ValueError, match="at most 1,000,000 images"):
            explainer.predict(images)
    assert len([*left]) == 9
    with pytest.raises(ValueError, match="over 10 targets for 10 inputs"):
        explainer.explain_batch(digits, itertools.repeat(1))

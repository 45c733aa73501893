"""The inputs and outputs that travel with a bundle, to vouch for the machine that runs it.

Only the graphs are checked. Most methods search inside theirs, so their answers are compared.
`patch` searches in Python, which a later release may do better, so its graphs' outputs are.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation, probability_of
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.reference_probabilities import ROUNDED_TOLERANCE, check_probabilities
from cfx_runtime.errors import DeviceError
from cfx_runtime.explainer import Explainer, engine_of
from cfx_runtime.inputs.images import Pixels, without_grey_axis
from cfx_runtime.patches.model_calls import ATTRIBUTIONS

# Where a bundle has this array, its reference answers took at most so many steps.
STEP_LIMIT = "pixels.max_steps"
# Of the distance, and of the answer's spread about its own mean.
_ANSWER_TOLERANCE = 0.1
# Rounding may send a rare search down another path.
_ROWS_FOR_EACH_FORGIVEN = 10


def reference_outputs(
    manifest: Manifest, explainer: Explainer, pixels: Pixels, max_steps: int | None
) -> dict[str, NDArray[Any]]:
    """The probabilities, and what each method's graphs give."""
    images = list(without_grey_axis(pixels))
    outputs = {"probabilities": explainer.predict(images, preprocessed=False)}
    for name, method in manifest.methods.items():
        if method.patches:
            outputs |= _patch_outputs(manifest, name, explainer, images)
            continue
        results = explainer.explain_batch(
            images, preprocessed=False, method=name, max_steps=max_steps
        )
        found = [each.status is Status.FOUND and _confirms(each, explainer) for each in results]
        outputs[name] = np.array([found, [each.distance for each in results]], np.float32).T
        outputs[f"{name}.answers"] = np.array([_as_array(method, each) for each in results])
    return outputs


def check_reference(bundle: Bundle, explainer: Explainer) -> None:
    expected = {key: bundle.array(name) for key, name in bundle.manifest.reference.items()}
    max_steps = int(expected[STEP_LIMIT][0]) if STEP_LIMIT in expected else None
    actual = reference_outputs(bundle.manifest, explainer, expected["pixels"], max_steps)
    check_probabilities(bundle, actual["probabilities"], explainer.device)
    for name, method in bundle.manifest.methods.items():
        if method.patches:
            for probabilities in actual[f"{name}.probabilities"]:
                check_probabilities(bundle, probabilities, explainer.device)
            kind, agree = "attributions", np.ones(len(expected["pixels"]), np.bool_)
        else:
            kind = "answers"
            agree = np.isclose(actual[name], expected[name], rtol=_ANSWER_TOLERANCE).all(axis=1)
        key = f"{name}.{kind}"
        if key in expected:  # Format 1 stored no answers, and format 3 no attributions.
            agree &= _are_close(actual[key], expected[key])
        if (~agree).sum() > len(agree) // _ROWS_FOR_EACH_FORGIVEN:
            raise DeviceError(
                f"on {explainer.device}, {(~agree).sum()} of {len(agree)} reference {kind} of "
                f"{name} differ"
            )


def _patch_outputs(
    manifest: Manifest, name: str, explainer: Explainer, images: list[Pixels]
) -> dict[str, NDArray[Any]]:
    """Each graph's probabilities, and the attributions for one class of each image."""
    method, driver = manifest.methods[name], engine_of(explainer).driver
    probabilities: dict[str, list[NDArray[Any]]] = {method.prepare: [], method.finish: []}
    attributions = []
    for row, image in enumerate(images):
        goal = np.zeros((1, len(manifest.classes)), np.float32)
        goal[0, row % len(manifest.classes)] = 1
        inputs = {"pixels": manifest.preprocessing.apply(image)[None]}
        probabilities[method.finish].extend(
            driver.forward([method.finish], inputs, "probabilities")
        )
        if method.has_gradient:
            wanted = ("probabilities", *ATTRIBUTIONS)
            given = driver.forward_all([method.prepare], inputs | {"goal": goal}, wanted)
            probabilities[method.prepare].extend(given["probabilities"])
            attributions.append(np.concatenate([given[each].ravel() for each in ATTRIBUTIONS]))
    outputs = {f"{name}.probabilities": np.array([*probabilities.values()])}
    if method.has_gradient:
        outputs[f"{name}.attributions"] = np.nan_to_num(attributions)
    return outputs


def _confirms(result: Explanation, explainer: Explainer) -> bool:
    """Whether a `found` answer bears out its claim, as far as the host can tell."""
    if result.image is None:  # Only the graphs can apply weights, but there must be some.
        return bool(result.concepts and np.isfinite([x for _, x in result.concepts]).all())
    assert result.probability is not None
    (row,) = explainer.predict([result.image])
    probability = probability_of(result.target, result.target_index, row, explainer.classes)
    return abs(probability - result.probability) <= ROUNDED_TOLERANCE


def _as_array(method: Method, result: Explanation) -> NDArray[Any]:
    if result.image is not None:
        return result.image
    weights = dict(result.concepts)
    return np.array([weights.get(name, 0) for name in method.concepts], np.float32)


def _are_close(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    actual, expected = (x.reshape(len(x), -1).astype(np.float32) for x in (actual, expected))
    errors = np.sqrt(np.square(actual - expected).mean(axis=1))
    close: NDArray[np.bool_] = errors <= _ANSWER_TOLERANCE * expected.std(axis=1)
    return close

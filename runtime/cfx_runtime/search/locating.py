"""Maps of where an image shows concepts."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.cropping import warn_of_cropping
from cfx_runtime.answers.evidence import enlarged
from cfx_runtime.bundle.declarations import MAPS
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.drivers.protocol import Driver, Tensors
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.doubts import Doubts
from cfx_runtime.inputs.images import ImageSource
from cfx_runtime.search.options import check_maps
from cfx_runtime.search.values import concept_indices


def features_and_maps(driver: Driver, method: Method, inputs: Tensors) -> Tensors:
    """From one pass through f_bottom. The maps are of every concept, on the feature map's grid."""
    assert method.embed
    assert method.locate
    if "pixels" not in inputs:
        raise InputError("a map covers an image, so maps cannot go with features")
    graphs, pixels = (method.embed, method.locate), {"pixels": inputs["pixels"]}
    return driver.forward_all(graphs, pixels, ("features", MAPS))


def locate_concepts(
    manifest: Manifest, driver: Driver, image: ImageSource, concepts: Iterable[str]
) -> NDArray[np.float32]:
    default = manifest.methods[manifest.default_method]
    method = next((each for each in manifest.methods.values() if each.locate), default)
    check_maps(manifest, method)
    indices = concept_indices("concepts", method.concepts, concepts)
    pixels, view = manifest.preprocessing.read(image)
    warn_of_cropping(manifest.preprocessing, [image], depth=2)
    (doubts := Doubts()).add("item 0", view.warnings)
    doubts.warn(depth=2)
    grids = features_and_maps(driver, method, {"pixels": pixels[None]})[MAPS][0]
    maps = np.empty((len(indices), *pixels.shape[:2]), np.float32)
    for row, index in enumerate(indices):
        maps[row] = enlarged(grids[index], manifest)
    return maps

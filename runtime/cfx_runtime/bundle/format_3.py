"""Add what a manifest of format 3 or earlier does not state."""

from collections.abc import Mapping
from dataclasses import replace

from cfx_runtime.bundle.declarations import PATCH, STANDARD_OPTIONS, patch_defaults
from cfx_runtime.bundle.manifest import Manifest

# How an ONNX file spells quantisation, and a Cast's `to = FLOAT16`. The runtime has no parser.
_QUANTISES, _CASTS_TO_FLOAT16 = b"QuantizeLinear", b"\n\x02to\x18\n"


def with_patch_options(manifest: Manifest) -> Manifest:
    """Format 3 declares no `borrow`, and has the defaults of the search of its time.

    Nor does it state `has_gradient`: without one, its two graphs were equal and shared a file.
    """
    if PATCH not in manifest.methods:
        return manifest
    patch = manifest.methods[PATCH]
    has_gradient = patch.prepare != patch.finish
    defaults = patch_defaults(has_gradient)
    options = patch.options | {name: STANDARD_OPTIONS[name] for name in defaults}
    patch = replace(patch.with_defaults(**defaults), options=options, has_gradient=has_gradient)
    return replace(manifest, methods=manifest.methods | {PATCH: patch})


def with_precision(manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """These formats recorded `--fp16`, and nothing about a classifier that came rounded."""
    if manifest.producer.get("precision") == "float16":
        # Where a method has an `embed` graph, the flag halved no other.
        embeds = {method.embed for method in manifest.methods.values() if method.embed}
        halved = embeds or manifest.graphs("unrolled")
        return replace(manifest, precision="float16", float16_graphs=tuple(sorted(halved)))
    graphs = [files[name] for name in manifest.predict]
    if any(_QUANTISES in graph for graph in graphs):
        return replace(manifest, precision="8-bit")
    if any(_CASTS_TO_FLOAT16 in graph for graph in graphs):
        return replace(manifest, precision="float16")
    return replace(manifest, precision="float32")

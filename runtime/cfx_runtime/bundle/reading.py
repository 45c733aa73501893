"""Read a bundle and check that it is whole."""

import hashlib
import io
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle import format_1, format_2, format_3, mapped_weights, records
from cfx_runtime.bundle.declarations import COMMON_OUTPUTS
from cfx_runtime.bundle.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    Manifest,
    Method,
)
from cfx_runtime.errors import BundleError, InputError, MissingFileError
from cfx_runtime.folders import resolved
from cfx_runtime.inputs.preprocessed import Preprocessed


@dataclass(frozen=True)
class Bundle:
    """A bundle's checked bytes. Holding them keeps a later export to the same path out."""

    id: str
    manifest: Manifest
    files: dict[str, bytes]
    name: str = field(default="", compare=False)  # Its folder's name, for people.

    def array(self, name: str) -> NDArray[Any]:
        array: NDArray[Any] = np.load(io.BytesIO(self.files[name]), allow_pickle=False)
        return array

    @property
    def prevalence(self) -> NDArray[np.float32] | None:
        """[classes, concepts]: the share of each class's training images that show each concept."""
        return self.array(self.manifest.shares) if self.manifest.shares else None

    def for_preprocessed(self) -> "Bundle":
        """The same bundle, for images that are resized and cropped already."""
        preprocessing = Preprocessed.after(self.manifest.preprocessing)
        return replace(self, manifest=replace(self.manifest, preprocessing=preprocessing))


def array_file(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def read_manifest(path: str | os.PathLike[str]) -> tuple[str, Manifest]:
    """A bundle's id and description, without reading its other files."""
    file = resolved(path) / MANIFEST_FILE
    if not file.is_file():
        raise MissingFileError(
            f"{path} is not a bundle: it has no {MANIFEST_FILE}; make one with cfx build, or with "
            "cfx-export from a run"
        )
    text = file.read_bytes()
    fields = read_versioned(text, FORMAT_VERSION, file)
    try:
        if fields["format_version"] == 1:
            fields = format_1.lifted(fields)
        manifest = format_2.with_warning_codes(records.parse(Manifest, fields, "manifest"))
        if manifest.format_version == 3:
            manifest = format_3.with_patch_options(manifest)
    except InputError as error:
        raise BundleError(f"{file} is damaged: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise BundleError(f"{file} is damaged: its methods do not fit its format") from error
    return hashlib.sha256(text).hexdigest()[:16], manifest


def read_bundle(path: str | os.PathLike[str]) -> Bundle:
    folder, (bundle_id, manifest) = resolved(path), read_manifest(path)
    files = {name: read_checked(folder, name, digest) for name, digest in manifest.files.items()}
    _check_references(manifest, folder)
    files[WEIGHTS_FILE] = mapped_weights.mapped(files[WEIGHTS_FILE])
    if manifest.format_version == 2:
        manifest = format_2.with_added_column(manifest, files)
    if manifest.precision is None:
        manifest = format_3.with_precision(manifest, files)
    bundle = Bundle(bundle_id, manifest, files, folder.name)
    _check_sizes(bundle, folder)
    return bundle


def read_versioned(text: bytes, newest: int, path: Path) -> dict[str, Any]:
    """Parse a JSON index, and refuse one whose format this release does not know."""
    try:
        fields: dict[str, Any] = json.loads(text)
        too_new = fields["format_version"] > newest
    except (ValueError, TypeError, KeyError) as error:
        raise BundleError(f"{path} is damaged: it is not JSON with a format_version") from error
    if too_new:
        raise BundleError(
            f"{path} has format version {fields['format_version']}, and this release reads up to "
            f"{newest}; upgrade cfx-runtime"
        )
    return fields


def read_checked(folder: Path, name: str, digest: str) -> bytes:
    path = resolved(folder / name)
    if not path.is_relative_to(folder.resolve()):
        raise BundleError(f"the path {name!r} leads outside {folder}; copy files, not links")
    if not path.is_file():
        raise MissingFileError(f"{name} is missing from {folder}; copy the whole folder again")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise BundleError(f"{name} in {folder} was altered: its SHA-256 is not the recorded one")
    return content


def _check_references(manifest: Manifest, folder: Path) -> None:
    used = manifest.graphs("loop") | manifest.graphs("unrolled") | {*manifest.reference.values()}
    dangling = (used | {manifest.shares or WEIGHTS_FILE, WEIGHTS_FILE}) - manifest.files.keys()
    dangling |= {manifest.default_method} - manifest.methods.keys()
    for method in manifest.methods.values():
        dangling |= {method.default_rule} - method.rules.keys()
        dangling |= {s.fallback for s in method.searches if s.fallback} - method.fallbacks.keys()
        dangling |= {name for s in method.searches for name in s.defaults} - method.options.keys()
        dangling |= {"target", "max_steps"} - method.options.keys()
        dangling |= COMMON_OUTPUTS - method.outputs.keys() - {"point" if method.patches else ""}
        dangling |= {x for x in (method.patches, method.patterns) if x} - manifest.files.keys()
    if dangling:
        raise BundleError(f"the manifest of {folder} names {min(dangling)!r}, outside the bundle")
    for name, method in manifest.methods.items():
        if not _is_consistent(method):
            raise BundleError(f"the manifest of {folder} was altered: {name} contradicts itself")


def _is_consistent(method: Method) -> bool:
    numbers = [each for each in method.outputs.values() if each.type != "array"]
    chances = [
        value
        for search in method.searches
        for name, value in search.defaults.items()
        if method.options[name].type == "probability" and value is not None
    ]
    return (
        len({each.tensor for each in numbers}) == 1
        and all(0 <= each.column <= len(numbers) for each in numbers)
        and all(0 <= each.column < len(method.options) for each in method.options.values())
        and all(0 < value < 1 for value in chances)
        and all(method.patches or (each.loop and each.unrolled) for each in method.searches)
        and bool(method.concepts) == (method.answer == "concepts")
    )


def _check_sizes(bundle: Bundle, folder: Path) -> None:
    """No digest covers the manifest, so its sizes are held against the reference arrays."""
    manifest = bundle.manifest
    if not {"pixels", "probabilities"} <= manifest.reference.keys():
        raise BundleError(f"the manifest of {folder} was altered: it has no reference arrays")
    sizes = [
        (name, stated, bundle.array(manifest.reference[array]).shape[1:])
        for name, stated, array in (
            ("input size", manifest.preprocessing.shape, "pixels"),
            ("classes", (len(manifest.classes),), "probabilities"),
        )
    ]
    for method in manifest.methods.values():
        if method.columns:
            width = method.rules[method.default_rule].state["vector"].width
            sizes.append(("concepts", (len(method.columns),), (width,)))
    for name, stated, actual in sizes:
        if stated != actual:
            raise BundleError(
                f"the manifest of {folder} was altered: the graphs do not fit its {name}"
            )

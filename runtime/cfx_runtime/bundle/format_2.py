"""Add what a manifest of format 1 or 2 does not state."""

from collections.abc import Mapping
from dataclasses import replace

from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.warning_codes import ensemble_warnings, stored_code


def with_warning_codes(manifest: Manifest) -> Manifest:
    methods = dict(manifest.methods)
    for name, method in methods.items():
        if len(method.caution_codes) != len(method.cautions):
            methods[name] = replace(method, caution_codes=tuple(map(stored_code, method.cautions)))
        elif (
            name == "edit" and not method.cautions and "ensemble_agreement" not in manifest.quality
        ):
            # The ensemble is the only classifier, and the export left its warning out.
            for each in ensemble_warnings(manifest.quality, len(manifest.classes) or 1):
                methods[name] = replace(
                    method, cautions=(each.message,), caution_codes=(each.code,)
                )
    return replace(manifest, methods=methods)


def with_added_column(manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """An edit that could add a defect has this tensor, and the defect's number 5th from the end."""
    edit = manifest.methods.get("edit")
    if edit is None or b"mark_costs" not in files[edit.prepare]:
        return manifest
    return replace(manifest, methods=manifest.methods | {"edit": replace(edit, added_column=-5)})

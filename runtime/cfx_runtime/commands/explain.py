"""`cfx explain`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.commands.declared import SearchCommand, given_options, labels_option
from cfx_runtime.commands.input_files import ArrayFiles
from cfx_runtime.commands.label_flags import take_labelling
from cfx_runtime.commands.output import OutputFolder
from cfx_runtime.commands.terminal import device_option, note
from cfx_runtime.datasets.label_targets import labelled_files
from cfx_runtime.datasets.walking import image_files
from cfx_runtime.explainer import open_explainer
from cfx_runtime.inputs.images import rereadable
from cfx_runtime.search.options import resolve_options

_FILES_PER_CALL = 64


@click.command(cls=SearchCommand)
@click.argument("path", metavar="BUNDLE", type=Path)
@click.argument("inputs", metavar="IMAGE_OR_FOLDER...", type=Path, nargs=-1, required=True)
@labels_option
@device_option
@click.option("--threads", type=int, help="CPU threads. By default, the cores available.")
@click.option("--out", type=Path, help="Write the counterfactuals and a figure to this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each image.")
def explain(
    path: Path,
    inputs: Sequence[Path],
    target: str | None,
    target_from_labels: bool,
    device: str,
    threads: int | None,
    out: Path | None,
    as_json: bool,
    preprocessed: bool,
    **given: Any,
) -> None:
    """Say what would have to change for each image to be classified as the target.

    Name a BUNDLE before --help to see the flags that its own methods add.
    """
    bundle = read_bundle(path).for_preprocessed() if preprocessed else read_bundle(path)
    labelling = take_labelling(given, bundle.manifest.label_classes)
    folders = {
        name: x for name, x in given.items() if isinstance(x, ArrayFiles) and x.path.is_dir()
    }
    options = given_options({name: x for name, x in given.items() if name not in folders})
    explainer = open_explainer(bundle, device, threads)
    resolve_options(bundle.manifest, options)
    # Refuses a bad target, or a folder that the method has no use for, before any output.
    gaps: dict[str, Any] = {name: [None] for name in folders}
    explainer.explain_batch([b""], target, on_error="return", **options, **gaps)
    folder = out and OutputFolder(out, explainer)
    targets: Sequence[Any]
    if target_from_labels:
        listing, indices = labelled_files(inputs, labelling)
        files, targets = listing.files, [indices[label] for label in listing.labels or ()]
    else:
        files = image_files(inputs)
        targets = [target] * len(files)
    arrays = {name: place.each(files, inputs) for name, place in folders.items()}
    # A time limit counts from the start of a call, so each image then needs a call of its own.
    size = _FILES_PER_CALL if "time_limit" not in options else 1
    if "time_limit" in options:
        explainer.warm_up(**options)
    failed = False
    with tqdm(total=len(files), unit="image", delay=1, leave=False, disable=None) as progress:
        for start in range(0, len(files), size):
            chunk, wanted = files[start : start + size], targets[start : start + size]
            for name, paths in arrays.items():
                options[name] = [*map(folders[name].read, paths[start : start + size])]
            images = [*map(rereadable, chunk)]
            results = explainer.explain_batch(images, wanted, on_error="return", **options)
            with tqdm.external_write_mode():
                for row, (file, result) in enumerate(zip(chunk, results, strict=True)):
                    usable, written = result.error is None, None
                    is_right = target_from_labels and result.status is Status.ALREADY_TARGET
                    if folder and usable and not is_right:
                        written = folder.add(file.name, images[row], result)
                    _print(file, result, written, as_json)
                    failed = failed or not usable
            progress.update(len(chunk))
    if folder:
        for figure in folder.finish():
            note(f"wrote {figure}")
    sys.exit(int(failed))


def _print(file: Path, result: Explanation, written: Path | None, as_json: bool) -> None:
    if as_json:
        fields = {"error": result.error} if result.error else result.to_dict()
        fields |= {"output": str(written)} if written else {}
        click.echo(json.dumps({"file": str(file)} | fields, allow_nan=False))
        return
    name = click.format_filename(file)
    if result.error:
        note(f"Error: {name}: {result.error}")
    else:
        place = f" ({click.format_filename(written)})" if written else ""
        click.echo(f"{name}: {result.sentence}{place}")
    for warning in result.warnings:
        note(f"Warning: {name}: {warning}")

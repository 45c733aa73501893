"""`cfx inspect`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from cfx_runtime.bundle.declarations import SEEN
from cfx_runtime.bundle.reading import Bundle, read_bundle
from cfx_runtime.commands.terminal import Command, device_option
from cfx_runtime.expectations import check_bundle
from cfx_runtime.explainer import open_explainer
from cfx_runtime.patches.bank import Bank
from cfx_runtime.self_check import check_reference

_NAMES_SHOWN = 12


@click.command(cls=Command)
@click.argument("path", metavar="BUNDLE", type=Path)
@click.option("--check", is_flag=True, help="Run the bundle's reference inputs on this machine.")
@click.option(
    "--expect",
    type=Path,
    metavar="CSV",
    help="Compare with the probabilities that production gave.",
)
@click.option("--all", "everything", is_flag=True, help="List every class and concept.")
@device_option
def inspect(path: Path, check: bool, expect: Path | None, everything: bool, device: str) -> None:
    """Verify a bundle's files, and show what it holds."""
    bundle = read_bundle(path)
    for name, value in _facts(bundle, everything):
        click.echo(f"{name:<12} {value}")
    if not check and expect is None:
        return
    explainer = open_explainer(bundle, device)
    if check:
        check_reference(bundle, explainer)
        click.echo(f"{'check':<12} the reference answers match on {explainer.device}")
    if expect is not None:
        expected = check_bundle(explainer, expect)
        files, classes = len(expected.files), expected.compared
        click.echo(f"{'expect':<12} all {files} files match production, in {classes} classes")


def _facts(bundle: Bundle, everything: bool) -> Iterator[tuple[str, str]]:
    def names(values: tuple[str, ...]) -> str:
        shown = values if everything else values[:_NAMES_SHOWN]
        more = ", ..." if len(shown) < len(values) else ""
        return f"{len(values)}: {', '.join(shown)}{more}"

    manifest, size = bundle.manifest, sum(map(len, bundle.files.values()))
    yield "bundle", f"{bundle.id}, format {manifest.format_version}, {size / 1e6:.1f} MB"
    yield "made by", _pairs(manifest.producer)
    for name, digest in manifest.weight_digests.items():
        yield "weights", f"{name}, SHA-256 {digest}"
    yield "input", _pairs(vars(manifest.preprocessing) | {"normalisation": None})
    if normalisation := manifest.preprocessing.normalisation:
        yield "as floats", _pairs(vars(normalisation))
    yield "labels" if manifest.multi_label else "classes", names(manifest.classes)
    if manifest.score_formula:
        yield "probability", manifest.score_formula
    yield "held out", _pairs({name: f"{value:.4g}" for name, value in manifest.quality.items()})
    for name, method in manifest.methods.items():
        yield "method", _marked(name, name == manifest.default_method)
        for rule, search in method.rules.items():
            yield (f"  {rule}", _marked(_pairs(search.defaults), rule == method.default_rule))
        for each in (method.inputs, method.own_outputs):
            if types := {key: f"{x.type} {[*x.shape] or ''}".strip() for key, x in each.items()}:
                yield "  inputs" if each is method.inputs else "  outputs", _pairs(types)
        if SEEN in method.outputs:
            yield "  evidence", "seen, ungrounded, maps" if method.locate else "seen, ungrounded"
        if method.patches:
            pictures = bundle.files[method.patches]
            count = len(Bank.read(pictures).ends)
            yield "  pictures", f"{count} of your training images, {len(pictures) / 1e6:.1f} MB"
        if method.columns:
            yield "  concepts", names(method.columns)


def _marked(text: str, is_default: bool) -> str:
    return f"{text} (default)" if is_default else text


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)

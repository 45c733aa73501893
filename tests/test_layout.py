"""The direction of imports."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part of a package may import only the parts that are listed before it.
ORDER = {
    "runtime/cfx_runtime": """
        errors limits release warning_codes folders progress statistics timing markdown_tables
        array_maths inputs adjustments datasets similarity bundle drivers drawing answers patches
        search explainer image_descriptors self_check expectations figure_maps bench server ray
        auditing commands __init__""",
    "training/cfx_training": """
        pixels k_means torch_devices runs fitting data user_model
        patches clarity countex evaluation __init__ cli""",
    "export/cfx_export": """
        errors graphs gradients networks search methods assembly parity quality production_checks
        exporting temporary building __init__ cli""",
}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_imports_run_one_way(package):
    folder, order = ROOT / package, ORDER[package].split()
    files = {file: Path(file.relative_to(folder).parts[0]).stem for file in folder.rglob("*.py")}
    assert {*files.values()} == {*order}
    for file, part in files.items():
        for module in imported_modules(file):
            name, other, *_ = (*module.split("."), "__init__")
            if name == folder.name:
                assert order.index(other) <= order.index(part), f"{file} imports {module}"


@pytest.mark.parametrize("package", ["training/cfx_training", "export/cfx_export"])
def test_training_and_export_import_none_of_the_runtimes_tools(package):
    tools = tuple(f"cfx_runtime.{tool}." for tool in ("auditing", "bench", "server", "ray"))
    for file in (ROOT / package).rglob("*.py"):
        assert not [name for name in imported_modules(file) if name.startswith(tools)], file


@pytest.mark.parametrize("package", ORDER)
def test_no_files_import_each_other_in_a_circle(package):
    """Imports in functions, and those for type checks alone, count too."""
    folder = ROOT / package
    files = {
        ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in folder.rglob("*.py")
    }
    imports = {
        name: {x if x in files else x.rpartition(".")[0] for x in imported_modules(file)} & {*files}
        for name, file in files.items()
    }
    assert any(imports.values())
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize("package", ORDER)
def test_only_commands_write_to_the_terminal(package):
    library = [f for f in (ROOT / package).rglob("*.py") if not {"commands", "cli.py"} & {*f.parts}]
    assert library
    for file in library:
        names = {n.id for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Name)}
        assert not names & {"print", "click", "note"}, file


@pytest.mark.parametrize("package", ORDER)
def test_the_architecture_page_lists_every_part(package):
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.split(f"`{package}/` | holds")[1].split("\n\n")[0]
    first_column = " ".join(line.split("|")[0] for line in table.splitlines())
    listed = re.findall(r"`(\w+)(?:/|\.py)`", first_column)
    assert {*listed} == {*ORDER[package].split()} - {"__init__", "cli"}

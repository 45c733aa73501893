import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import cfx_export
import cfx_runtime
import cfx_training

ROOT = Path(__file__).parents[1]
RUNTIME = {"cfx_runtime", "onnxruntime", "numpy", "PIL", "click", "tqdm", "jinja2", "markupsafe"}
# Folders of the runtime that may import an extra. Nothing imports them before they are needed.
EXTRAS = {
    "inputs": {"pillow_heif", "pyarrow"},
    "server": {"prometheus_client", "starlette", "uvicorn"},
    "ray": {"pyarrow", "ray"},
}
MODELS = {"torch", "torchvision", "open_clip", "timm", "transformers", "onnx", "onnxscript"}
TRAINING = RUNTIME | MODELS | {"cfx_training"}
EXPORT = TRAINING | {"cfx_export"}


@pytest.mark.parametrize(
    ("folder", "allowed"), [("runtime", RUNTIME), ("training", TRAINING), ("export", EXPORT)]
)
def test_each_package_imports_only_what_it_may(folder, allowed):
    imported = set()
    for file in (ROOT / folder).rglob("*.py"):
        names = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module.partition(".")[0])
        imported |= names - EXTRAS.get(file.parent.name, set())
    assert "numpy" in imported
    assert imported - sys.stdlib_module_names <= allowed


def test_the_public_names_are_these():
    assert cfx_runtime.__all__ == ["Error", "Explainer", "Explanation", "Status", "audit", "load"]
    assert cfx_training.__all__ == [
        "add_concepts",
        "train_clarity",
        "train_countex",
        "train_patches",
    ]
    assert cfx_export.__all__ == ["Case", "build", "export"]
    assert {name for name in vars(cfx_runtime.Explainer) if not name.startswith("_")} == {
        *("classes", "methods", "device", "predict", "reconstruct", "warm_up"),
        *("explain", "explain_batch", "explain_features", "locate", "evidence"),
    }


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_library_and_the_command_import_no_extra(tmp_path):
    script = "import sys, cfx_runtime.commands.main; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script, cwd=tmp_path).stdout.split())
    assert "cfx_runtime.commands.serve" in loaded
    assert not loaded & {"jinja2", *set.union(*EXTRAS.values())}


def test_the_wheel_runs_the_demo_without_torch_and_names_missing_extras(tmp_path):
    wheel_build = run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    assert wheel_build.returncode == 0, wheel_build.stderr
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / "bin"
    install = sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile"

    assert run(*install, wheel, cwd=tmp_path).returncode == 0
    assert "'cpu' or 'gpu' extra" in run(scripts / "cfx", "demo", cwd=tmp_path).stderr

    run(*install, f"{wheel}[cpu]", cwd=tmp_path)
    demo = run(scripts / "cfx", "demo", cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    assert "It would be 8 (" in demo.stdout
    assert (tmp_path / "cfx-demo" / "figure.png").exists()
    for module in ("torch", "onnx"):
        assert run(scripts / "python", "-c", f"import {module}", cwd=tmp_path).returncode == 1
    build = ["cfx", "build", "data", "--classifier", "model.toml", "--out", "bundle"]
    for command in (["cfx-train", "clarity", "a", "--out", "b"], ["cfx-export", "a", "b"], build):
        (line,) = run(scripts / command[0], *command[1:], cwd=tmp_path).stderr.splitlines()
        assert "'train' extra" in line
    for command in (["serve", "a"], ["ray", "a", "b", "--out", "c"]):
        (line,) = run(scripts / "cfx", *command, cwd=tmp_path).stderr.splitlines()
        assert f"'{command[0]}' extra" in line
    pages = [x for x in ROOT.glob("[rt]*/cfx_*/**/*") if x.suffix in (".html", ".css", ".js")]
    names = {Path(*page.relative_to(ROOT).parts[1:]).as_posix() for page in pages}
    assert "cfx_runtime/auditing/report/templates/page.html" in names
    assert names <= {*zipfile.ZipFile(wheel).namelist()}
    on_gpu = run(scripts / "cfx", "demo", "--device", "cuda", cwd=tmp_path)
    assert "built for the CPU only" in on_gpu.stderr

"""Run a small `make gpu-check` on the CPU provider, as if only what it may need were installed."""

import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_ALLOWED = (
    *("torch", "torchvision", "onnx", "onnxscript"),
    *("cfx-runtime", "onnxruntime", "onnxruntime-gpu"),
)


def hide_other_packages():
    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    allowed, pending = set(), [*_ALLOWED]
    while pending:
        if (name := canonicalize_name(pending.pop())) in installed.keys() - allowed:
            allowed.add(name)
            needs = map(Requirement, installed[name].requires or ())
            pending += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    for module, owners in metadata.packages_distributions().items():
        if allowed.isdisjoint(map(canonicalize_name, owners)) and module != "tests":
            sys.modules[module] = None


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError(f"there is no network for {event}{arguments}")


def main(out):
    hide_other_packages()
    assert all(sys.modules[name] is None for name in ("open_clip", "ftfy", "timm", "pytest"))
    sys.addaudithook(refuse_the_network)

    from cfx_runtime.drivers.sessions import Provider
    from tests.gpu import check

    plan = check.Plan(
        bundles=("mlp_projector", "patches"),
        cases=6,
        compared_batches=(3,),
        shipped_batches=(1, 5),
        timed_batches=(1, 4),
        bench_batches=(1,),
        seconds=0,
        digits=200,
        epochs=1,
        backbone="resnet18",
        patched="tests.flawed_parts:spot_cnn",
        patched_classes=3,
        side=32,
        clip_width=24,
    )
    check.check(Provider(), plan, out, capture=lambda function: function)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

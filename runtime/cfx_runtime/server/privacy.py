"""Keep the training data in the server, unless it was started with --share-training-pixels."""

from dataclasses import replace

from cfx_runtime.answers.explanation import Explanation, with_warning
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.errors import InputError
from cfx_runtime.patches.bank import Bank
from cfx_runtime.search.options import Request
from cfx_runtime.warning_codes import TRAINING_PIXELS_NOT_SHARED

_NOT_SHARED = "this server does not share training pixels"
_HOW_TO_SHARE = "its owner can allow that with cfx serve --share-training-pixels"


def has_training_pixels(bundle: Bundle) -> bool:
    """For `patch` to copy from. A bundle from `--no-pictures` has none."""
    method = bundle.manifest.methods.get(PATCH)
    return bool(method and method.patches and Bank.read(bundle.files[method.patches]).has_pictures)


def without_training_pixels(bundle: Bundle) -> Bundle:
    """The bundle with no picture for `patch` to copy from, so that no request can reach one."""
    method = bundle.manifest.methods.get(PATCH)
    if method is None or method.patches is None:
        return bundle
    bank = Bank.read(bundle.files[method.patches]).without_pictures()
    methods = bundle.manifest.methods | {PATCH: method.with_defaults(borrow=False)}
    return replace(
        bundle,
        manifest=replace(bundle.manifest, methods=methods),
        files=bundle.files | {method.patches: bank.file()},
    )


def check_request(request: Request) -> None:
    """Refuse what would need training pixels, where to ignore it would mislead."""
    if request.method.added_column is not None:
        raise InputError(
            f"{_NOT_SHARED}, and {request.method_name} in this bundle pastes pieces of training "
            "images; choose another method, or export the run again, which leaves them out"
        )
    if request.values.get("borrow") or any(request.each.get("borrow", ())):
        raise InputError(f"{_NOT_SHARED}, so borrow must be false; {_HOW_TO_SHARE}")


def with_reason_for_failures(request: Request, results: list[Explanation]) -> list[Explanation]:
    if not request.method.patches:
        return results
    failures = Status.STALLED, Status.STEP_LIMIT, Status.TIME_LIMIT
    failed = [index for index, result in enumerate(results) if result.status in failures]
    return with_warning(results, failed, TRAINING_PIXELS_NOT_SHARED)

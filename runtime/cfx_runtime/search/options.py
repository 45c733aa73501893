"""Check a call's keyword options against what its method declares, and add the defaults."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cfx_runtime.bundle.declarations import SEEN, STANDARD_INPUTS
from cfx_runtime.bundle.format_1 import NOT_GROUNDED
from cfx_runtime.bundle.manifest import Manifest, Method, Search
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.errors import InputError, InputTypeError, unknown_name
from cfx_runtime.inputs.images import Reading
from cfx_runtime.inputs.preprocessed import Preprocessed
from cfx_runtime.inputs.regions import fitted
from cfx_runtime.inputs.views import View
from cfx_runtime.search.option_values import checked, checked_number, is_one_each, packed, stated

# The keyword options of an explain call. `None` means the bundle's default.
Options = dict[str, Any]

# These choose the graphs or bound the call, so no method declares them.
CALL_OPTIONS = ("method", "step_rule", "time_limit", "maps")


@dataclass(frozen=True)
class Request:
    """Options after checking. `values` are those of every image, and `row` their tensors.

    `each` lists, for an option that differs between images, the values as they were given. A
    mask always differs, since each image is resized in its own way. `stated` are the options
    of every image, as its result gives them.
    """

    method: Method
    search: Search
    time_limit: float
    values: dict[str, Any]
    row: Tensors
    each: dict[str, list[Any]]
    method_name: str
    stated: Options
    reading: Reading

    @property
    def maps(self) -> bool:
        return "maps" in self.stated

    def check_own(self, index: int) -> None:
        """As far as it can be told without the image, and without using up a stream."""
        own = {
            name: checked(self.method, name, values[index], self.reading)
            for name, values in self.each.items()
            if not isinstance(values[index], Iterator | None)
        }
        masks = self.method.mask_inputs
        packed(self.method, {x: y for x, y in (self.values | own).items() if x not in masks})

    def own_values(self, index: int, view: View | None) -> dict[str, Any]:
        """Those of one image, as `packed` takes them. Raises `InputError` if one is bad."""
        own = {
            name: checked(self.method, name, values[index], self.reading)
            for name, values in self.each.items()
            if values[index] is not None
        }
        for name in own.keys() & self.method.mask_inputs:
            if view is None:
                raise InputError(f"{name} covers an image, so it cannot go with features")
            own[name] = fitted(name, own[name], view)
        return own

    def own_row(self, index: int, view: View | None) -> tuple[Tensors, Options]:
        """One image's tensors, and what it adds to `stated`."""
        own = self.own_values(index, view)
        added = {name: stated(self.method, name, value) for name, value in own.items()}
        return packed(self.method, self.values | own), added


def resolve_options(
    manifest: Manifest, options: Mapping[str, Any], images: int | None = None
) -> Request:
    """With a number of `images`, an option may also list one value for each."""
    known = [*CALL_OPTIONS, *manifest.option_names]
    for name in options:
        if name not in known:
            raise InputTypeError(str(unknown_name("option", name, known)))
    given = {name: value for name, value in options.items() if value is not None}
    method_name = given.pop("method", manifest.default_method)
    method: Method = _choose("method", method_name, manifest.methods)
    rule = given.pop("step_rule", method.default_rule)
    search: Search = _choose(f"{method_name} step rule", rule, method.rules)
    time_limit = checked_number("time_limit", "seconds", given.pop("time_limit", math.inf))
    if maps := checked_number("maps", "flag", given.pop("maps", False)):
        check_maps(manifest, method)
    if "grounded" not in search.defaults and _is_off(given.get("grounded", True)):
        del given["grounded"]  # Every search can go without.
    values: dict[str, Any] = dict(search.defaults)
    each, reading = {}, manifest.preprocessing.reading
    for name, value in given.items():
        taken = [*search.defaults, *method.inputs]
        if name not in taken:
            raise InputError(
                f"{method_name} with the {rule} rule does not use {name}; "
                f"it takes {', '.join(taken)}{_where_to_get(manifest, method, name)}"
            )
        if images is None or not is_one_each(method, name, value):
            values[name] = checked(method, name, value, reading)
            if name in method.mask_inputs:
                each[name] = [values.pop(name)] * (images or 1)
            continue
        # Numbers come out of an array or a tensor as Python's own.
        plain = name in method.options and hasattr(value, "tolist")
        each[name] = list(value.tolist() if plain else value)
        if len(each[name]) != images:
            raise InputError(
                f"got {len(each[name])} values of {name} for {images} inputs; pass one, or one each"
            )
    shown = {"step_rule": rule} | {name: stated(method, name, x) for name, x in values.items()}
    if maps:
        shown["maps"] = True
    if time_limit < math.inf:
        shown["time_limit"] = time_limit
    if isinstance(manifest.preprocessing, Preprocessed):
        shown["preprocessed"] = True
    row = packed(method, values)
    return Request(method, search, time_limit, values, row, each, method_name, shown, reading)


def _is_off(flag: Any) -> bool:
    """For every image."""
    each = flag.tolist() if hasattr(flag, "tolist") else flag
    return (
        all(x is False or x is None for x in each)
        if isinstance(each, list | tuple)
        else each is False
    )


def check_maps(manifest: Manifest, method: Method) -> None:
    if method.locate:
        return
    if others := [name for name, each in manifest.methods.items() if each.locate]:
        raise InputError(f"for maps, choose the method {' or '.join(others)}")
    if SEEN in method.outputs:
        raise InputError(
            "this model has no positions to map: no feature map or tokens come before its "
            "features; maps need a CNN or a vision transformer"
        )
    raise InputError(f"this bundle has no maps; {_how_to_ground(manifest, method)}")


def _how_to_ground(manifest: Manifest, method: Method) -> str:
    if not method.concepts:
        return "it answers with pictures, so make one for words with cfx build --words"
    return "export with --methods countex" if manifest.shares else NOT_GROUNDED


def _where_to_get(manifest: Manifest, chosen: Method, name: str) -> str:
    methods = manifest.methods.items()
    if name in chosen.options:
        rules = (key for key, search in chosen.rules.items() if name in search.defaults)
        return f"; for {name}, choose the step_rule {' or '.join(rules)}"
    if others := [key for key, method in methods if name in method.inputs | method.options]:
        return f"; for {name}, choose the method {' or '.join(others)}"
    if name == "grounded":
        return f"; {_how_to_ground(manifest, chosen)}"
    if name in STANDARD_INPUTS and STANDARD_INPUTS[name].type == "mask":
        lack = f"; no method of this bundle takes {name}"
        if chosen.concepts:
            return f"{lack}, so make one with cfx build, whose method patch does"
        return f"{lack}, so export its Clarity run again, with the method edit"
    return ""


def _choose(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise unknown_name(kind, name, choices)
    return choices[name]
